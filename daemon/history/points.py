"""Points in a log, as people type them: a position, a time, or how long ago."""

import re
import time
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo
from itertools import takewhile
from typing import Final

from tidegate.events import Event
from tidegate.events.words import duration

Point = int | datetime

UNITS: Final = {
    unit: timedelta(**{name: 1})
    for name, short in {
        "seconds": "s sec secs",
        "minutes": "m min mins",
        "hours": "h hr hrs",
        "days": "d",
        "weeks": "w",
    }.items()
    for unit in (name, name[:-1], *short.split())
}
_AMOUNT: Final = rf"(\d{{1,6}}(?:[.,]\d{{1,2}})?) *({'|'.join(UNITS)})(?![a-z])"
HALF_A_YEAR: Final = timedelta(days=183)
EXAMPLES: Final = "an event's number, a time such as 14:05 or 2027-01-02T14:05Z, or an age such as 10m"


def parse_point(text: str, now: datetime, begins: datetime | None = None) -> Point:
    """Times are local unless they name a zone. Raises `ValueError` with the cause.

    A time without a date is the last one before `now`, or for a file the nearest after it `begins`.
    """
    typed = text.strip().lower()
    if re.fullmatch(r"#?(\d+|\d{1,3}(,\d{3})+)", typed):
        return int(re.sub(r"\D", "", typed))
    try:
        if re.fullmatch(rf"-?({_AMOUNT}[ ,]*)+(ago)?", typed):
            ages = (float(n.replace(",", ".")) * UNITS[unit] for n, unit in re.findall(_AMOUNT, typed))
            return now - sum(ages, timedelta())
        if re.fullmatch(r"@\d+(\.\d+)?", typed):
            return datetime.fromtimestamp(float(typed[1:]), UTC)
        return now if typed == "now" else _time(typed, now, begins)
    except (OverflowError, OSError) as error:
        raise ValueError(f"{text!r} is out of range") from error


def _time(typed: str, now: datetime, begins: datetime | None) -> datetime:
    if named := re.fullmatch(r"(today|yesterday)(?: at)?(.*)", typed):
        day = now.astimezone().date() - timedelta(days=named[1] == "yesterday")
        return _on_day(named[2].strip() or "00:00", day)
    day = (begins or now).astimezone().date()
    if not re.fullmatch(r"\d\d?(:[\d:.]+ ?([ap]m)?| ?[ap]m) ?[a-z]*([+-][\d:]+)?", typed):
        moment = _on_day(typed, day)
        if moment - (begins or now) > HALF_A_YEAR:  # Which changes nothing if it names its year.
            return _on_day(typed, date(day.year - 1, 1, 1))
        return moment
    candidates = [_on_day(typed, day + timedelta(days=days)) for days in (-1, 0, 1, 2)]
    if begins:
        return min(moment for moment in candidates if moment > begins - timedelta(hours=1))
    return max(moment for moment in candidates if moment <= now + timedelta(hours=1))


def _on_day(typed: str, day: date) -> datetime:
    from dateutil import parser, tz

    def zone(name: str | None, offset_s: int | None) -> tzinfo | None:
        if offset_s is not None:
            return tz.tzoffset(name, offset_s)
        if name and name not in time.tzname:
            raise ValueError(f"the zone {name} is ambiguous: give an offset, such as -08:00")
        return None

    # In "UTC+2" people mean what "+2" means, but POSIX, and so dateutil, the opposite.
    text, default = re.sub(r"(UTC|GMT)(?=[+-])", "", typed.upper()), datetime(day.year, day.month, day.day)
    if not re.search(r"[a-z]{2}|:|\d[-/.]\d+[-/.]\d|\dt\d", typed):
        raise ValueError(f"{typed!r} is not {EXAMPLES}")
    try:
        moment = parser.parse(text, default=default, tzinfos=zone)
        swapped = (
            moment
            if re.match(r"\d{4}", text)
            else parser.parse(text, default=default, tzinfos=zone, dayfirst=True)
        )
    except parser.ParserError as error:
        cause = str(error.__cause__ or "")
        raise ValueError(cause if "zone" in cause else f"{typed!r} is not {EXAMPLES}") from error
    if moment != swapped:
        raise ValueError(
            f"{typed!r} could be {moment:%Y-%m-%d} or {swapped:%Y-%m-%d}: write it as one of these"
        )
    return moment.astimezone(UTC)


def reached(event: Event, point: Point | None) -> bool:
    """Whether an event lies at the point or after it."""
    return point is None or (event.seq >= point if isinstance(point, int) else event.at >= point)


def up_to(events: Iterable[Event], point: Point | None) -> Iterator[Event]:
    """The events up to and including the point. Nothing after a position is read."""
    if isinstance(point, int):
        return _up_to_position(events, point)
    return iter(events) if point is None else takewhile(lambda event: event.at <= point, events)


def _up_to_position(events: Iterable[Event], seq: int) -> Iterator[Event]:
    for event in events:
        if event.seq <= seq:
            yield event
        if event.seq >= seq:
            return


def when(at: datetime) -> str:
    """Local time, in a form that `parse_point` reads."""
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def ahead(at: datetime, now: datetime) -> str:
    """Such as `14:05:03 (in 40 s)`."""
    seconds = (at - now).total_seconds()
    distance = f"in {duration(seconds)}" if seconds >= 0 else f"{duration(-seconds)} ago"
    return f"{at.astimezone():%H:%M:%S} ({distance})"
