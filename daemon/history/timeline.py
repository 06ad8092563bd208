"""A history as one page that needs nothing else: this gathers the data, and page/ draws it."""

import hashlib
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from importlib.resources import files
from string import Template
from typing import Final, Literal, get_args

from msgspec import Struct, json

from tidegate import events as e
from tidegate.daemon.core import report
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.shapes import UNIT, Amounts, add, shape_of
from tidegate.daemon.core.view import STARTING, Node, Phase, View
from tidegate.daemon.history.explain import explain_node
from tidegate.daemon.history.replay import trace
from tidegate.daemon.history.series import Series
from tidegate.daemon.history.status import State, state_of
from tidegate.events import sentences, words
from tidegate.events.base import UNSTAMPED

STATES: Final = get_args(State)
MAX_RESOURCES: Final = 8
UNPLOTTED: Final = ("node:", "accelerator_type:", "object_store_memory")
HOUR_MS: Final = 3_600_000
MAX_DETAILS: Final = 20

Kind = Literal["launch", "removal", "waiting", "daemon", "failure"]


class Lane(Struct):
    id: str
    type: str
    spans: list[tuple[int, int]] = []
    """When it entered which of `STATES`."""
    end: int | None = None
    story: list[str] = []


class Mark(Struct):
    t: int
    seq: int
    kind: Kind
    text: str
    details: list[str]
    nodes: list[str]


class Share(Struct):
    """What one node, or all of them, add to the plots."""

    used: Amounts = {}
    running: Amounts = {}
    starting: Amounts = {}
    price: int = 0
    machines: int = 0


class Timeline:
    """Follows a view, looking only at the nodes that each event concerns."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._first_seq = view.seq + 1
        self._began = view.at
        self._now = 0
        self._lanes: dict[str, tuple[Lane, Node]] = {}
        self._marks: list[Mark] = []
        self._shares: dict[str, Share] = {}
        self._total = Share()
        self._resources: dict[str, Series] = {}
        self._spend = Series((0, 0, 0))
        self._spent_before = self._spent()
        self._peak = 0

    def add(self, events: Iterable[e.Event]) -> None:
        view = self._view
        self._look_at(view.nodes.values())
        self._sample()
        for event, nodes in trace(view, events):
            if self._began == UNSTAMPED:
                self._began = event.at
            self._now = max(self._now, (event.at - self._began) // timedelta(milliseconds=1))
            self._look_at(nodes.values())
            if len(self._shares) != len(view.nodes) or isinstance(event, e.Configured | e.PricesChanged):
                self._look_at([*(self._lanes[each][1] for each in self._shares), *view.nodes.values()])
            if mark := _mark(event):
                self._marks.append(
                    Mark(self._now, event.seq, mark[0], sentences.sentence(event), mark[1], [*nodes])
                )
            self._sample()

    def _look_at(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if old := self._shares.pop(node.id, None):
                self._count(old, -1)
            elif node.phase is Phase.GONE:
                continue
            lane = self._lanes[node.id][0] if node.id in self._lanes else Lane(node.id, node.node_type)
            self._lanes[node.id] = lane, node
            lane.end = self._now if node.phase is Phase.GONE else None
            if lane.end is None:
                self._shares[node.id] = share = _share(node)
                self._count(share, 1)
                state = STATES.index(state_of(node))
                if not lane.spans or lane.spans[-1][1] != state:
                    lane.spans.append((self._now, state))

    def _count(self, share: Share, sign: int) -> None:
        total = self._total
        add(total.used, share.used, sign)
        add(total.running, share.running, sign)
        add(total.starting, share.starting, sign)
        total.price += share.price * sign
        total.machines += share.machines * sign

    def _sample(self) -> None:
        total, pending = self._total, _pending(self._view)
        self._peak = max(self._peak, total.machines)
        for name in total.used | pending | {"CPU": 0} if len(self._resources) < MAX_RESOURCES else ():
            if name not in self._resources and not name.startswith(UNPLOTTED):
                self._resources[name] = Series((0, 0, 0, 0, 0))
        for name, series in self._resources.items():
            used, running = total.used.get(name, 0), total.running.get(name, 0)
            amounts = (used + pending.get(name, 0), used, running, running + total.starting.get(name, 0))
            unit = UNIT * (2**30 if name in words.BYTE_RESOURCES else 1)
            series.add((self._now, *(round(amount / unit, 2) for amount in amounts)))
        since, price, spent = self._spend.rows[-1]
        if price != total.price / MICRO:
            self._spend.add((self._now, total.price / MICRO, spent + price * (self._now - since) / HOUR_MS))

    def _spent(self) -> Counter[str]:
        spent: Counter[str] = Counter()
        for each in report.spend(self._view, self._view.at).values():
            spent.update(each)
        return spent

    def data(self) -> dict[str, object]:
        view, keeps = self._view, report.keeps(self._view)
        lanes = []
        for lane, node in self._lanes.values():
            if node.managed:
                story = [*map(words.plain, explain_node(view, node, keeps.get(node.id), view.at))]
                lanes.append(
                    Lane(
                        words.plain(lane.id),
                        words.plain(lane.type),
                        lane.spans,
                        self._now if lane.end is None else lane.end,
                        story,
                    )
                )
        resources = sorted(self._resources, key=lambda name: (name not in ("CPU", "GPU", "memory"), name))
        return {
            "cluster": words.plain(view.cluster.name) if view.cluster else "tidegate",
            "note": f"events {self._first_seq:,} to {view.seq:,}" + (" · shadow mode" if view.shadow else ""),
            "start_ms": round(self._began.timestamp() * 1000),
            "length_ms": max(self._now, 1000),
            "states": STATES,
            "totals": self._totals(len(lanes)),
            "resources": [
                {"name": words.plain(name), "unit": _unit(name), "rows": self._resources[name].rows}
                for name in resources[:MAX_RESOURCES]
            ],
            "spend": self._spend.rows,
            "lanes": lanes,
            "marks": self._marks,
        }

    def _totals(self, nodes: int) -> list[tuple[str, str]]:
        spent = self._spent() - self._spent_before
        shares = [
            (f"Of that, {part}", f"{spent[part] / (spent.total() or 1):.0%}")
            for part in ("busy", "booting", "idle")
        ]
        failures = sum(mark.kind == "failure" for mark in self._marks)
        counts = [("Nodes", nodes), ("At most at once", self._peak), ("Failures", failures)]
        return [
            ("Spent", words.dollars(spent.total())),
            *shares,
            *((name, f"{count:,}") for name, count in counts),
        ]


def _unit(resource: str) -> str:
    return "GiB" if resource in words.BYTE_RESOURCES else words.plain(resource)[:12]


def _share(node: Node) -> Share:
    return Share(
        used=node.used,
        running=node.size if node.raylet else {},
        starting=node.size if node.phase in STARTING else {},
        price=node.price if node.activity else 0,
        machines=node.activity is not None,
    )


def _pending(view: View) -> Amounts:
    """Without what has probably landed, which is in use already."""
    pending: Amounts = {}
    for queue in view.queues.values():
        add(pending, queue.shape.needs, queue.pending - queue.landing)
    for waiting in view.gangs.values():
        for bundles in waiting.gang.bundles:
            add(pending, shape_of(bundles).needs, bundles.count)
    return pending


def _mark(event: e.Event) -> tuple[Kind, list[str]] | None:
    """The kind of mark that an event gets, and the lines that a click on it adds."""
    match event:
        case _ if sentences.is_failure(event):
            return "failure", []
        case e.LaunchRequested():
            rivals = [words.plain(f"  {sentences.rival(each)}") for each in event.rivals]
            return "launch", [
                words.plain(f"Type {event.node_type} was chosen because:"),
                *rivals,
            ] if rivals else []
        case e.DrainRequested() | e.DrainRefused() | e.TerminationRequested():
            return "removal", []
        case e.DemandWaiting(waiting=[_, *_]):
            return "waiting", [
                words.plain(f"  {each.detail}") for each in event.waiting[:MAX_DETAILS] if each.detail
            ]
        case e.DaemonStarted() | e.Configured():
            return "daemon", []
    return None


def page(view: View, events: Iterable[e.Event]) -> str:
    timeline = Timeline(view)
    timeline.add(events)
    parts = {
        name: (files(__package__) / "page" / name).read_text("utf-8")
        for name in ("page.html", "page.css", "draw.js", "interact.js")
    }
    script = parts["draw.js"] + parts["interact.js"]
    return Template(parts["page.html"]).substitute(
        style=parts["page.css"],
        script=script,
        script_hash=f"sha256-{b64encode(hashlib.sha256(script.encode()).digest()).decode()}",
        data=json.encode(timeline.data()).decode().replace("<", "\\u003c"),
    )
