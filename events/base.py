"""What all events have in common."""

from datetime import UTC, datetime
from typing import Final

from msgspec import Struct

FORMAT: Final = 1
"""The version of the vocabulary, recorded by every `daemon_started`."""

UNSTAMPED: Final = datetime.fromtimestamp(0, UTC)


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False, tag_field="type"):
    """Something that happened. The log stamps it with its position and the wall clock."""

    seq: int = 0
    at: datetime = UNSTAMPED

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Fenced(Event, frozen=True, kw_only=True):
    """Stored on the cluster's one fenced subject, so that two deciders cannot both win."""

    epoch: str
    """Names one daemon's time in charge. Random, so ids made from it never repeat."""


class Command(Fenced, frozen=True, kw_only=True):
    """Something that the decider decided."""

    decided_at: int
    """The position of the last event that the decider had seen."""


class Moment(Event, frozen=True, kw_only=True):
    """A point at which the daemon in charge decides. Those of a deposed daemon do not apply."""

    epoch: str
    uptime_ms: int
    """Monotonic time since the epoch began: the only clock that deadlines run on."""
