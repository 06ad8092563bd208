"""Decide again at every recorded decision, and hold the result against the log."""

from collections import deque
from collections.abc import Iterable
from importlib.metadata import version

from msgspec import Struct
from msgspec.structs import replace
from tidegate.daemon.core.decide import decide
from tidegate.daemon.core.evolve import evolve, is_decision_point

from tidegate.daemon.core.planner import solver_version
from tidegate.daemon.core.view import View
from tidegate.events import Command, DaemonStarted, Event
from tidegate.events.base import UNSTAMPED
from tidegate.events.codec import encode
from tidegate.events.errors import TidegateError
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


def verify(events: Iterable[Event], view: View | None = None) -> Verified:
    """Raise `Mismatch` at the first command that differs, is missing or was never decided."""
    view = view or View()
    start, checked = view.seq, Verified()
    due: deque[Command] = deque()
    for event in events:
        if event.seq != view.seq + 1:
            raise Mismatch(
                view.seq + 1, f"event {view.seq + 1} is missing: event {event.seq} is in its place"
            )
        if isinstance(event, DaemonStarted):
            due.clear()
        # A snapshot can fall between a decision and its commands, which then cannot be checked.
        elif isinstance(event, Command) and (checked.decisions or not 0 < event.decided_at <= start):
            _compare(view, event, due.popleft() if due else None)
            checked.commands += 1
        evolve(view, event)
        if is_decision_point(view, event):
            if due:
                problem = f"a command of the decision at event {due[0].decided_at} is missing"
                raise _mismatch(view, event.seq, problem, "nothing", sentence(due[0]))
            due.extend(decide(view).commands)
            checked.decisions += 1
    return replace(checked, events=view.seq - start, unfinished=len(due))


def _compare(view: View, recorded: Command, decided: Command | None) -> None:
    if decided is None:
        problem = f"event {recorded.seq} is a command that does not follow from the events before it"
        raise _mismatch(view, recorded.seq, problem, sentence(recorded), "nothing")
    pair = [replace(command, seq=0, at=UNSTAMPED) for command in (recorded, decided)]
    if pair[0] != pair[1]:
        texts = [sentence(command) for command in pair]
        if texts[0] == texts[1]:
            texts = [encode(command).decode() for command in pair]
        problem = f"event {recorded.seq} differs from the decision at event {decided.decided_at}"
        raise _mismatch(view, recorded.seq, problem, *texts)


def _mismatch(view: View, seq: int, problem: str, recorded: str, decided: str) -> Mismatch:
    lines = [problem, f"  recorded:    {recorded}", f"  decided now: {decided}"]
    ours = (version("tidegate"), solver_version())
    if view.daemon and (theirs := (view.daemon.version, view.daemon.solver)) != ours:
        lines[0] = (
            "the versions differ: the log was decided by tidegate {} with {}, and this is {} with {}".format(
                *theirs, *ours
            )
        )
        lines[1:1] = [f"  {problem}"]
        lines.append("Verify it with the versions that decided it.")
    return Mismatch(seq, "\n".join(lines))
