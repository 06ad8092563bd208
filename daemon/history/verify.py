"""Decide again at every recorded decision, and hold the result against the log."""

from collections import deque
from collections.abc import Iterable
from importlib.metadata import version

from msgspec import Struct
from msgspec.structs import replace

from tidegate.daemon.core.decide import decide
from tidegate.daemon.core.evolve import is_decision_point
from tidegate.daemon.core.planner import solver_version
from tidegate.daemon.core.view import View
from tidegate.daemon.history.replay import fold
from tidegate.events import Command, DaemonStarted, Event
from tidegate.events.base import UNSTAMPED
from tidegate.events.codec import encode
from tidegate.events.errors import TidegateError
from tidegate.events.facts import Unreadable
from tidegate.events.sentences import sentence


class Mismatch(TidegateError):
    """The log does not hold what this version decides."""

    def __init__(self, seq: int, text: str) -> None:
        super().__init__(text)
        self.seq = seq


class Verified(Struct):
    """How much was checked."""

    events: int = 0
    decisions: int = 0
    commands: int = 0
    unfinished: int = 0
    """Commands of the last decision that had not been stored yet where the log ends."""


def verify(events: Iterable[Event], view: View | None = None, exact: bool = True) -> Verified:
    """Raise `Mismatch` at the first command that differs, is missing or was never decided.

    `view` is what the events start from. It is not `exact` if it was rebuilt from another version's.
    """
    view = view or View()
    start, checked = view.seq, Verified()
    due: deque[Command] = deque()
    for event in events:
        _require_next(view, event)
        if isinstance(event, DaemonStarted):
            due.clear()
        # A snapshot can fall between a decision and its commands, which then cannot be checked.
        elif isinstance(event, Command) and (checked.decisions or not 0 < event.decided_at <= start):
            if difference := _difference(event, due.popleft() if due else None):
                raise Mismatch(event.seq, _report(view, exact, *difference))
            checked.commands += 1
        fold(view, (event,))
        if is_decision_point(view, event):
            if due:
                problem = f"a command of the decision at event {due[0].decided_at} is missing"
                raise Mismatch(event.seq, _report(view, exact, problem, "nothing", sentence(due[0])))
            due.extend(decide(view).commands)
            checked.decisions += 1
    return replace(checked, events=view.seq - start, unfinished=len(due))


def _require_next(view: View, event: Event) -> None:
    if event.seq != view.seq + 1:
        raise Mismatch(view.seq + 1, f"event {view.seq + 1} is missing: event {event.seq} is in its place")
    if isinstance(event, Unreadable):
        raise Mismatch(event.seq, f"event {event.seq} is damaged or lost in the log's store")


def _difference(recorded: Command, decided: Command | None) -> tuple[str, str, str] | None:
    """What is wrong, what was recorded and what was decided."""
    if decided is None:
        return (
            f"event {recorded.seq} does not follow from the events before it",
            sentence(recorded),
            "nothing",
        )
    old, new = (replace(command, seq=0, at=UNSTAMPED) for command in (recorded, decided))
    if old == new:
        return None
    problem = f"event {recorded.seq} differs from the decision at event {decided.decided_at}"
    if sentence(old) == sentence(new):
        return problem, encode(old).decode(), encode(new).decode()
    return problem, sentence(old), sentence(new)


def _report(view: View, exact: bool, problem: str, recorded: str, decided: str) -> str:
    text = f"{problem}\n  recorded:    {recorded}\n  decided now: {decided}"
    ours = f"tidegate {version('tidegate')} with {solver_version()}"
    theirs = f"tidegate {view.daemon.version} with {view.daemon.solver}" if view.daemon else ours
    if theirs != ours:
        return f"the versions differ: {theirs} decided, and this is {ours}. Verify with the former.\n{text}"
    if not exact:
        return f"the versions differ: another build took the snapshot that this log begins with.\n{text}"
    return text
