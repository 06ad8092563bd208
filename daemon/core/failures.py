"""What a failure does to a node type: how long it is passed over, and what `status` shows."""

from typing import Final, NamedTuple

from tidegate.daemon.core.timing import COOL_DOWN_MS
from tidegate.daemon.core.view import Backoff, Incident, IncidentKind, Node, TypeState, View
from tidegate.events import Failure, FailureKind

INCIDENTS_KEPT: Final = 50
STRIKES_KEPT_MS: Final = 4 * 3_600_000


class Pause(NamedTuple):
    first_ms: int
    longest_ms: int
    forgiven: int = 0
    """How many strikes may be bad luck."""


PAUSES: Final[dict[FailureKind, Pause]] = {
    "no_capacity": Pause(COOL_DOWN_MS, COOL_DOWN_MS),
    "quota":       Pause(60_000, 600_000),
    "throttled":   Pause(10_000, 120_000),
    "unknown":     Pause(10_000, 300_000),
    "auth":        Pause(60_000, 600_000),
    "bad_config":  Pause(300_000, 3_600_000),
    "setup":       Pause(30_000, 3_600_000, forgiven=1),
    "interrupted": Pause(30_000, COOL_DOWN_MS, forgiven=1),
}  # fmt: skip


def note(view: View, what: IncidentKind, failure: Failure, node_type: str = "", node: str = "") -> None:
    view.incidents.append(Incident(view.seq, view.at, what, failure, node_type, node))
    del view.incidents[:-INCIDENTS_KEPT]


def back_off(view: View, node_type: str, failure: Failure, tried_ms: int) -> None:
    """Each round of failures doubles the pause. What was tried before the last strike is no new round."""
    state = view.types.setdefault(node_type, TypeState())
    last = state.backoff if state.backoff and state.backoff.failure.kind == failure.kind else None
    if last and tried_ms < last.since_ms:
        return
    strikes = last.strikes + 1 if last and view.event_ms < last.until_ms + STRIKES_KEPT_MS else 1
    pause = PAUSES[failure.kind]
    doublings = min(strikes - pause.forgiven - 1, 20)
    wait_ms = min(pause.first_ms << doublings, pause.longest_ms) if doublings >= 0 else 0
    until_ms = max(view.event_ms + wait_ms, state.backoff.until_ms if state.backoff else 0)
    state.backoff = Backoff(failure, view.event_ms, until_ms, strikes)


def node_failed(view: View, node: Node, what: IncidentKind, failure: Failure) -> None:
    """A node will not come to work."""
    node.failure = failure
    view.types[node.node_type].failed += 1
    note(view, what, failure, node.node_type, node.id)
    if node.origin is not None:
        back_off(view, node.node_type, failure, node.origin.at_ms)


def node_worked(view: View, node: Node) -> None:
    """Work on a node that was bought since the last strike shows that the type is sound again."""
    state = view.types[node.node_type]
    if state.backoff and node.origin and node.origin.at_ms >= state.backoff.since_ms:
        state.backoff = None


def pause_of(view: View, node_type: str) -> Backoff | None:
    backoff = view.type_state(node_type).backoff
    return backoff if backoff and backoff.until_ms > view.now_ms else None
