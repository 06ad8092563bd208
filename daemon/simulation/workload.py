"""Reads WORKLOAD.csv: `arrival_s`, `duration_s`, then one column per resource."""

import csv
import re
from collections.abc import Collection
from pathlib import Path
from typing import Final, NamedTuple

from tidegate.events import Resources
from tidegate.events.errors import TidegateError
from tidegate.events.limits import MAX_SHAPES

MAX_FILE_BYTES: Final = 100_000_000
MAX_DAYS: Final = 100
MAX_AMOUNT: Final = 1e15
MAX_TITLE_LINES: Final = 50
TIMES: Final = ("arrival_s", "duration_s")
SEPARATORS: Final = ",;\t|"

_COMMENT: Final = re.compile(r"#(?!(N/A|[A-Z/0]+[!?])$)")
"""A spreadsheet's errors, such as `#N/A` and `#DIV/0!`, are no comments."""
_SPACES: Final = " '\u00a0\u202f\u2019"
_NOTATIONS: Final = {
    point: (
        re.compile(
            rf"\+?(?=\D?\d)(\d*|[1-9]\d?\d?([{group}{_SPACES}]\d\d\d)+)([{point}]\d*)?([eE][-+]?\d+)?"
        ),
        str.maketrans(point, ".", group + _SPACES),
    )
    for point, group in (".,", ",.")
}
"""By decimal mark: what a number looks like, and how to make it one that `float` reads."""

Row = tuple[int, list[str]]


class Task(NamedTuple):
    arrival_s: float
    duration_s: float
    resources: Resources


class _Problem(Exception):
    """What is wrong with the file, which it does not name."""


def read_workload(path: Path, resource_names: Collection[str]) -> list[Task]:
    """The tasks in order of arrival. `resource_names` are those that the cluster's node types have."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise _Problem(f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB")
        separator, header, rows = _table(text.split("\n"))
        names = _columns(header, resource_names)
        return sorted(_tasks(names, rows, separator, resource_names), key=lambda task: task.arrival_s)
    except OSError as error:
        raise TidegateError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise TidegateError(f"{path}: it is not UTF-8 text; save it as CSV UTF-8") from error
    except (_Problem, csv.Error) as error:
        raise TidegateError(f"{path}: {error}") from error


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def _table(lines: list[str]) -> tuple[str, list[str], list[Row]]:
    """The separator, the header, and the rows below it that hold anything."""
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            header = [
                cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            ]
            if {*TIMES} <= {*map(_key, header)}:
                reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
                rows = ((start + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader)
                data = [
                    (n, row) for n, row in rows if any(row) and row != header and not _COMMENT.match(row[0])
                ]
                return separator, header, data
    raise _Problem("it has no header like `arrival_s,duration_s,CPU,memory`")


def _columns(header: list[str], resource_names: Collection[str]) -> list[str]:
    spelled = {_key(name): name for name in ("CPU", "GPU", "memory", *resource_names, *TIMES)}
    names = [name if name in resource_names else spelled.get(_key(name), name) for name in header]
    for name in names:
        if name and names.count(name) > 1:
            raise _Problem(f"it has two columns for {name}")
    return names


def _numbers(rows: list[Row], separator: str) -> dict[str, float]:
    """The value of each cell that is a number, in the one notation that suits most of the file."""
    cells = {cell: line for line, row in reversed(rows) for cell in row}
    point, comma = (
        {cell: float(cell.translate(plain)) for cell in cells if pattern.fullmatch(cell)}
        for pattern, plain in _NOTATIONS.values()
    )
    if len(point) == len(comma) and separator != ",":
        for cell, value in point.items():
            if comma.get(cell, value) != value:
                raise _Problem(
                    f"line {cells[cell]}: {cell} may mean {value:g} or {comma[cell]:g}; "
                    "save the file with commas between columns and a point for decimals"
                )
    return comma if len(comma) > len(point) else point


def _tasks(names: list[str], rows: list[Row], separator: str, resource_names: Collection[str]) -> list[Task]:
    numbers = _numbers(rows, separator)
    shapes: dict[tuple[tuple[str, float], ...], Resources] = {}
    tasks = []
    for line, row in rows:
        if any(row[len(names) :]):
            raise _Problem(f"line {line} has {len(row)} values, but the header has {len(names)}")
        values = {}
        for name, cell in zip(names, row, strict=False):
            if name not in TIMES and name not in resource_names:
                if numbers.get(cell):  # Text there is a remark, but a number may be a misspelt demand.
                    raise _Problem(f"line {line}: no node type has the resource {name!r}; rename or drop it")
            elif cell and numbers.get(cell, MAX_AMOUNT) >= MAX_AMOUNT:
                raise _Problem(f"line {line}: {name} is {cell[:40]!r}, not a number from 0 to {MAX_AMOUNT:g}")
            elif cell:
                values[name] = numbers[cell]
        if missing := [name for name in TIMES if name not in values]:
            raise _Problem(f"line {line} has no {missing[0]}")
        arrival_s, duration_s = (values.pop(name) for name in TIMES)
        if arrival_s + duration_s > MAX_DAYS * 86_400:
            raise _Problem(f"line {line} ends past the limit of {MAX_DAYS} days; count arrival_s from 0")
        if values.get("GPU", 0) > 1 and values["GPU"] % 1:
            raise _Problem(f"line {line}: Ray takes only whole numbers of GPUs above 1")
        shape = tuple(sorted((name, value) for name, value in values.items() if value))
        tasks.append(Task(arrival_s, duration_s, shapes.setdefault(shape, dict(shape))))
    if not tasks:
        raise _Problem("it has no task below its header")
    if len(shapes) > MAX_SHAPES:
        raise _Problem(f"it has {len(shapes):,} shapes of task, and the limit is {MAX_SHAPES:,}")
    return tasks
