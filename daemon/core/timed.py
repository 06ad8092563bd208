"""Counts that each fall due at their own time, kept as (due, count) in order of time."""

Timed = list[tuple[int, int]]


def total(entries: Timed) -> int:
    return sum(count for _, count in entries) if entries else 0


def push(entries: Timed, due_ms: int, count: int) -> None:
    if count > 0:
        if entries and entries[-1][0] >= due_ms:
            entries[-1] = (entries[-1][0], entries[-1][1] + count)
        else:
            entries.append((due_ms, count))


def take(entries: Timed, count: int, *, newest: bool = False) -> None:
    """Remove up to `count`, from the oldest entries unless told otherwise."""
    end = -1 if newest else 0
    while count > 0 and entries:
        due_ms, has = entries[end]
        if has > count:
            entries[end] = (due_ms, has - count)
        else:
            del entries[end]
        count -= has


def take_due(entries: Timed, now_ms: int) -> int:
    count = 0
    while entries and entries[0][0] <= now_ms:
        count += entries.pop(0)[1]
    return count
