"""Values over time, in bounded memory."""

from typing import Final

MAX_ROWS: Final = 4_000

Row = tuple[float, ...]
"""A time in milliseconds, then values that hold until the next row."""


class Series:
    """Keeps every change while they are few. Then it keeps the peak and the last of ever longer spans."""

    def __init__(self, first: Row) -> None:
        self.rows = [first]
        self._span_ms = 1

    def add(self, row: Row) -> None:
        if row[1:] == self.rows[-1][1:]:
            return
        if row[0] == self.rows[-1][0] and len(self.rows) > 1:
            self.rows.pop()
        self.rows.append(row)
        if len(self.rows) > MAX_ROWS:
            self._thin()

    def _thin(self) -> None:
        while len(self.rows) > MAX_ROWS // 2:
            self._span_ms *= 2
            spans: dict[float, list[Row]] = {}
            for row in self.rows[1:]:
                spans.setdefault(row[0] // self._span_ms, []).append(row)
            self.rows[1:] = [
                row
                for rows in spans.values()
                for row in sorted({max(rows, key=lambda row: row[1]), rows[-1]})
            ]
