"""The vocabulary as JSON Schema, generated from its types and their docstrings."""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import msgspec

from tidegate.events import base, commands, facts, values
from tidegate.events.codec import ANY_EVENT


def json_schema() -> dict[str, Any]:
    """Describes one line of `tidegate events --json`, and the body of one NATS message."""
    schema = msgspec.json.schema(ANY_EVENT)
    kinds = vars(values) | vars(facts) | vars(commands)
    notes = dict(_field_notes())
    for name, definition in schema["$defs"].items():
        for owner in kinds[name].__mro__:
            for field, described in definition["properties"].items():
                if note := notes.get((owner.__name__, field)):
                    described.setdefault("description", note)
    title = f"A tidegate event, format {base.FORMAT}"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": title, **schema}


def _field_notes() -> Iterator[tuple[tuple[str, str], str]]:
    """The docstrings of fields, which Python keeps only in the source."""
    for module in (base, values, facts, commands):
        for kind in ast.parse(inspect.getsource(module)).body:
            if isinstance(kind, ast.ClassDef):
                for pair in pairwise(kind.body):
                    match pair:
                        case ast.AnnAssign(target=ast.Name(field)), ast.Expr(ast.Constant(str(note))):
                            yield (kind.name, field), inspect.cleandoc(note)
