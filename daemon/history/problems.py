"""What an operator should know before anything else."""

from collections.abc import Iterator
from datetime import datetime
from typing import Final, Literal

from msgspec import Struct

from tidegate.daemon.core.failures import pause_of
from tidegate.daemon.core.prices import price_of
from tidegate.daemon.core.timing import SILENT_MS
from tidegate.daemon.core.view import View
from tidegate.daemon.history.points import ahead, when
from tidegate.events import Cluster, Failure, phrases, sentences, words
from tidegate.events.private import PrivateFiles

MAX_NOTE_CHARS: Final = 600

Kind = Literal["daemon", "shadow", "ray", "listing", "config", "backoff", "zone", "min_workers", "estimate"]


class Problem(Struct, frozen=True, omit_defaults=True):
    kind: Kind
    summary: str
    consequence: str = ""
    node_type: str = ""
    note: str = ""
    """The outside error's own text, where the private files can be read."""

    @property
    def subject(self) -> str:
        return f"{self.kind} {self.node_type}".strip()

    @property
    def text(self) -> str:
        return f"{self.summary}. {self.consequence}".strip()


def note_of(failure: Failure | None, private: PrivateFiles | None) -> str:
    text = private.tail(failure.note) if private and failure and failure.note else None
    return (text or "").strip()[:MAX_NOTE_CHARS]


def problems(
    view: View, now: datetime, private: PrivateFiles | None = None, stopped: bool = False
) -> list[Problem]:
    """The gravest first. `stopped` says that no daemon answers."""
    found = [*_of_daemon(view, now, stopped), *_of_sources(view, private)]
    return found + list(_of_types(view, view.cluster, now, private)) if view.cluster else found


def _of_daemon(view: View, now: datetime, stopped: bool) -> Iterator[Problem]:
    silent_s = (now - view.now_at).total_seconds()
    stale = f"Nothing is launched or removed, and what follows dates from {when(view.now_at)}."
    if view.daemon is None:
        yield Problem("daemon", "No daemon has taken charge of this log")
    elif stopped:
        yield Problem("daemon", "The daemon is not running, or does not answer", stale)
    elif silent_s * 1000 > SILENT_MS:
        summary = f"The daemon has been silent for {words.duration(silent_s)}, though it writes every minute"
        yield Problem("daemon", summary, stale)
    if view.shadow:
        yield Problem("shadow", "This is shadow mode", "Decisions are recorded, and none is carried out.")


def _of_sources(view: View, private: PrivateFiles | None) -> Iterator[Problem]:
    paused = "Nothing is launched or removed until it is."
    if view.ray_problem:
        yield Problem(
            "ray", phrases.RAY_PROBLEMS[view.ray_problem], "Nothing is launched or removed meanwhile."
        )
    if failure := view.listing_failure:
        effect = "Lost and stray machines go unnoticed." if view.listed else "Nothing is launched or removed."
        summary = f"Listing the cloud's machines fails: {sentences.failure(failure)}"
        yield Problem("listing", summary, effect, note=note_of(failure, private))
    elif not view.listed:
        yield Problem("listing", "The cloud has not been listed yet", paused)
    if failure := view.config_failure:
        summary, effect = "The last edit broke the cluster file", "The last good version stays in force."
        yield Problem("config", summary, effect, note=note_of(failure, private))


def _of_types(view: View, cluster: Cluster, now: datetime, private: PrivateFiles | None) -> Iterator[Problem]:
    for name, node_type in cluster.node_types.items():
        state = view.type_state(name)
        if (pause := pause_of(view, name)) and view.wall(pause.until_ms) > now:
            summary = f"{name} is backing off after {sentences.failure(pause.failure)}"
            effect = f"It is tried again at {ahead(view.wall(pause.until_ms), now)}."
            yield Problem("backoff", summary, effect, name, note_of(pause.failure, private))
        elif zones := [zone for zone, end_ms in state.cold_zones.items() if zone and view.wall(end_ms) > now]:
            yield Problem("zone", f"{name} has no capacity in {sentences.listing(zones)}", node_type=name)
        if view.informed and (short := node_type.min_workers - state.serving) > 0:
            summary = f"{name} is {short} short of its min_workers of {node_type.min_workers}"
            yield Problem("min_workers", summary, node_type=name)
    guessed = [
        name
        for name, node_type in cluster.node_types.items()
        if node_type.max_workers and price_of(name, node_type, view.cloud_prices).source == "estimate"
    ]
    if guessed:
        summary = f"Prices are estimates from resources for {sentences.listing(guessed)}"
        yield Problem("estimate", summary, "Give the real ones in metadata.tidegate.prices.")
