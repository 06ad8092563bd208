"""YAML or JSON into plain values, within limits that no real cluster file comes near."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import yaml

from tidegate.events.errors import BadClusterFile

MAX_FILE_BYTES: Final = 4 * 2**20
MAX_DEPTH: Final = 64
MAX_VALUES: Final = 250_000
"""Like `MAX_TEXT_BYTES`, counted with every alias expanded."""
MAX_TEXT_BYTES: Final = 16 * 2**20

_LOADER: Final = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TOO_DEEP: Final = f"nested more than {MAX_DEPTH} levels deep, which is the limit"


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadClusterFile(f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise BadClusterFile(f"larger than {MAX_FILE_BYTES // 2**20} MiB, which is the limit")
    return data


def parse(data: bytes, warnings: list[str]) -> list[dict[str, Any]]:
    """The file's documents, holding only what JSON can, as on a head that `ray up` started."""
    try:
        documents = _documents(data, warnings)
        _check_depth(documents)
        plain: list[Any] = json.loads(json.dumps(documents, default=str, ensure_ascii=False).encode())
    except yaml.MarkedYAMLError as error:
        raise BadClusterFile(_syntax_error(error)) from None
    except yaml.reader.ReaderError as error:
        raise BadClusterFile(f"byte {error.position}: not UTF-8 text ({error.reason})") from None
    except RecursionError:
        raise BadClusterFile(_TOO_DEEP) from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:  # PyYAML lets all these out.
        raise BadClusterFile(f"holds a key or value that cannot be read: {error}") from None
    if not plain:
        raise BadClusterFile("the file is empty")
    if not all(isinstance(document, dict) for document in plain):
        raise BadClusterFile("not a cluster file: expected keys such as `provider` at the top")
    return plain


def _documents(data: bytes, warnings: list[str]) -> list[Any]:
    with suppress(ValueError):  # JSON goes first, because YAML reads `1e-05` as text.
        return [json.loads(data)]
    _survey(data, warnings)
    return [document for document in yaml.load_all(data, _LOADER) if document is not None]


def _check_depth(level: list[Any]) -> None:
    for _ in range(MAX_DEPTH + 1):
        nests = (each.values() if isinstance(each, dict) else each for each in level if _is_nest(each))
        level = [child for nest in nests for child in nest]
    if level:
        raise BadClusterFile(_TOO_DEEP)


def _is_nest(value: object) -> bool:
    return isinstance(value, dict | list)


@dataclass
class _Open:
    """A list or mapping whose end is still to come, and the totals at its start."""

    anchor: str | None
    values: int
    text_bytes: int
    keys: set[str] | None = None
    children: int = 0


def _survey(data: bytes, warnings: list[str]) -> None:
    """Measure what the YAML would expand to without building it, and notice repeated keys."""
    values = text_bytes = 0
    sizes: dict[str | None, tuple[int, int]] = {}
    path = [_Open(None, 0, 0)]
    for event in yaml.parse(data, _LOADER):
        if isinstance(event, yaml.CollectionEndEvent):
            done = path.pop()
            sizes[done.anchor] = (values - done.values, text_bytes - done.text_bytes)
        if not isinstance(event, yaml.NodeEvent):
            continue
        parent, line = path[-1], f"line {event.start_mark.line + 1 if event.start_mark else 1}"
        parent.children += 1
        if isinstance(event, yaml.ScalarEvent):
            size = sizes[event.anchor] = (1, len(event.value))
            if parent.keys is not None and parent.children % 2 and event.value != "<<":
                if event.value in parent.keys:
                    warnings.append(f"{line}: `{event.value}` is given twice, and only the last one counts")
                parent.keys.add(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                raise BadClusterFile(f"{line}: the alias *{event.anchor} has no finished anchor above it")
            size = sizes[event.anchor]
        else:
            keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
            path.append(_Open(event.anchor, values, text_bytes, keys))
            size = (1, 0)
        values, text_bytes = values + size[0], text_bytes + size[1]
        if len(path) > MAX_DEPTH + 1:
            raise BadClusterFile(f"{line}: {_TOO_DEEP}")
        if values > MAX_VALUES or text_bytes > MAX_TEXT_BYTES:
            raise BadClusterFile(
                f"{line}: with its aliases expanded, the file passes the limit of "
                f"{MAX_VALUES:,} values or {MAX_TEXT_BYTES // 2**20} MiB of text"
            )


def _syntax_error(error: yaml.MarkedYAMLError) -> str:
    """Position and cause, without the line itself, which may hold a secret."""
    mark = error.problem_mark
    where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
    began = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    hint = " (a tab, or an unquoted `, @ or %)" if "cannot start any token" in str(error) else ""
    return f"{where}not valid YAML: {error.problem}{began}{hint}"
