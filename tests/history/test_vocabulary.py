"""Every event has a sentence, a schema and a row in the reference."""

import json
import re
from typing import get_args

import jsonschema
import msgspec.inspect as types
import pytest

from tests.history.scenes import afternoon
from tests.support.data import REPO
from tidegate import events
from tidegate.daemon.core.keeping import KeepReason
from tidegate.daemon.core.view import IncidentKind
from tidegate.daemon.history.kept import KEEPS
from tidegate.daemon.history.status import INCIDENTS
from tidegate.events import phrases
from tidegate.events.codec import EVENT_TYPES, encode
from tidegate.events.sentences import sentence

HOSTILE = "a\x1b[2J\nb"


def sample(kind):
    """A value of a type with every field filled in, and every text hostile."""
    match kind:
        case types.StructType():
            return kind.cls(**{field.name: sample(field.type) for field in kind.fields if field.name != "at"})
        case types.UnionType():
            return sample(kind.types[0])
        case types.VarTupleType():
            return (sample(kind.item_type),) * 6
        case types.DictType():
            return {HOSTILE: sample(kind.value_type)}
        case types.LiteralType():
            return kind.values[0]
    return {types.StrType: HOSTILE, types.BoolType: True}.get(type(kind), 1)


SAMPLES = [sample(types.type_info(kind)) for kind in EVENT_TYPES.values()]


@pytest.mark.parametrize("event", SAMPLES, ids=EVENT_TYPES)
def test_each_event_is_one_printable_line_and_is_in_the_reference(event):
    assert sentence(event).isprintable() and " " in sentence(event)
    row = re.search(rf"^\| `{event.type}` \|.*", (REPO / "docs/events.md").read_text(), re.M)[0]
    common = {"seq", "at", "epoch", "decided_at", "uptime_ms"}
    assert [
        field for field in event.__struct_fields__ if field not in common and f"`{field}`" not in row
    ] == []


@pytest.mark.parametrize(
    ("table", "literal"),
    [
        (phrases.CAUSES, events.Cause),
        (phrases.REMOVALS, events.Removal),
        (phrases.WAITS, events.WaitReason),
        (phrases.FAILURES, events.FailureKind),
        (phrases.STEPS, events.StepKind),
        (phrases.RIVALS, events.Rival.__annotations__["reason"]),
        (phrases.RAY_PROBLEMS, events.RayLost.__annotations__["reason"]),
        (phrases.REFUSALS, events.DrainRefused.__annotations__["reason"]),
        (INCIDENTS, IncidentKind),
        (KEEPS, KeepReason),
    ],
)
def test_every_reason_has_words(table, literal):
    assert set(get_args(literal)) <= set(table)


def test_the_schema_accepts_what_we_write_and_not_just_anything(tidegate):
    schema = tidegate("schema").json
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for event in [*SAMPLES, *afternoon()[:100]]:
        validator.validate(json.loads(encode(event)))
    assert not validator.is_valid({"type": "ray_starting", "node": 5})
    assert schema["$defs"]["LaunchRequested"]["properties"]["price_per_hour"]["description"] == "Of one node."
