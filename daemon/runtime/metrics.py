"""Prometheus metrics and a health check. Where Ray's autoscaler has the same metric, it has Ray's name."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import Final, get_args
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tidegate.daemon.core import report
from tidegate.daemon.core.failures import pause_of
from tidegate.daemon.core.prices import MICRO
from tidegate.daemon.core.shapes import Amounts, add, resources_of
from tidegate.daemon.core.timing import SILENT_MS
from tidegate.daemon.core.view import STARTING, Phase, View
from tidegate.events import Event, LoadReported, Moment, phrases
from tidegate.events.errors import TidegateError
from tidegate.events.words import plain

DEFAULT_ADDRESS: Final = "127.0.0.1:44217"
"""The port of Ray's autoscaler, which existing Prometheus configurations scrape."""
BIND_RETRY_S: Final = 30
REQUEST_TIMEOUT_S: Final = 10
MAX_REQUEST_BYTES: Final = 16_384
RECENT: Final = timedelta(minutes=30)
RAY_COUNTERS: Final = {
    "config_rejected": ("config_validation_exceptions", "Edits that broke the cluster file."),
    "attempt_failed": ("node_launch_exceptions", "Launch requests that the cloud refused."),
    "setup_failed": ("failed_updates", "Set-ups that failed."),
    "setup_finished": ("successful_updates", "Set-ups that succeeded."),
}
"""Events that Ray counts too."""

Values = Mapping[tuple[str, ...], float]
logger = logging.getLogger(__name__)


class Metrics(Collector):
    """Reads the view when it is scraped, on the daemon's own loop, and costs next to nothing otherwise."""

    def __init__(self, view: Callable[[], View | None], problem: Callable[[], str | None]) -> None:
        self._view = view
        self._problem = problem
        self._session = ""
        self._events: Counter[str] = Counter()
        self._decided_s: float | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def hear(self, event: Event) -> None:
        self._events[event.type] += 1
        if isinstance(event, Moment):
            self._decided_s = time.monotonic()
        if isinstance(event, LoadReported) and event.session_name:
            self._session = event.session_name

    def unhealthy(self) -> str | None:
        """Why the cluster is not being scaled, if it is not."""
        view = self._view()
        if problem := self._problem():
            return problem
        if view is None or view.cluster is None:
            return "the daemon has not taken charge yet"
        if view.ray_problem:
            return phrases.RAY_PROBLEMS[view.ray_problem]
        if self._decided_s is not None and (time.monotonic() - self._decided_s) * 1000 > SILENT_MS:
            return "the daemon has stopped deciding"
        return None if view.listed else "the cloud has not been listed yet"

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield self._gauge("tidegate_healthy", "1 while /healthz says so.", {(): self.unhealthy() is None})
        events = {(kind,): count for kind, count in self._events.items()}
        yield self._counter("tidegate_events", "Events since this process started.", events, "type")
        for kind, (name, meaning) in RAY_COUNTERS.items():
            yield self._counter(f"autoscaler_{name}", meaning, {(): self._events[kind]})
        if (view := self._view()) and view.cluster:
            names = [*(view.cluster.node_types | view.types)]
            yield from self._as_ray_has_them(view, names, view.cluster.head_type or "head")
            yield from self._our_own(view, names)

    def _as_ray_has_them(self, view: View, names: list[str], head_type: str) -> Iterator[Metric]:
        active, pending, failed = (Counter({(name,): 0 for name in names}) for _ in range(3))
        total: Amounts = {}
        coming: Amounts = {}
        for node in view.nodes.values():
            if node.raylet:
                active[node.node_type or (head_type if node.raylet.head else "unmanaged"),] += 1
                add(total, node.size)
            elif node.phase in STARTING:
                pending[node.node_type,] += 1
                add(coming, node.size)
        since = datetime.now(UTC) - RECENT
        failed.update(
            (node.node_type,)
            for node in view.gone.values()
            if node.failure and node.history[Phase.GONE] > since
        )
        workers = [node for node in view.nodes.values() if node.managed and node.instance]
        states = view.types.values()
        yield self._gauge("autoscaler_active_nodes", "Nodes with a live raylet.", active, "NodeType")
        yield self._gauge("autoscaler_pending_nodes", "Nodes that are starting.", pending, "NodeType")
        yield self._gauge(
            "autoscaler_recently_failed_nodes",
            "Nodes that failed in the last 30 minutes.",
            failed,
            "NodeType",
        )
        yield self._gauge(
            "autoscaler_cluster_resources", "Resources of live nodes.", _by_resource(total), "resource"
        )
        yield self._gauge(
            "autoscaler_pending_resources",
            "Resources of starting nodes.",
            _by_resource(dict.fromkeys(total, 0) | coming),
            "resource",
        )
        yield self._gauge(
            "autoscaler_running_workers_nodes", "Workers that have a machine.", {(): len(workers)}
        )
        updating = sum(node.setup == "requested" and node.phase in STARTING for node in workers)
        yield self._gauge("autoscaler_updating_nodes", "Workers being set up.", {(): updating})
        yield self._counter(
            "autoscaler_started_nodes", "Machines launched.", {(): sum(each.launched for each in states)}
        )
        yield self._counter(
            "autoscaler_stopped_nodes", "Machines that ended.", {(): sum(each.terminated for each in states)}
        )

    def _our_own(self, view: View, names: list[str]) -> Iterator[Metric]:
        states = {name: view.type_state(name) for name in names}
        phases = {
            (name, phase.value): count
            for name, state in states.items()
            for phase, count in state.count.items()
        }
        demand = Counter({(state, ""): 0 for state in get_args(report.State)})
        for each in report.demand(view):
            demand[each.state, each.reason or ""] += each.bundles.count
        prices = Counter({(name,): 0 for name in names})
        for node in view.nodes.values():
            if node.activity:
                prices[node.node_type,] += node.price
        spend = report.spend(view, datetime.now(UTC))
        spent = {
            (name, activity): dollars for name, parts in spend.items() for activity, dollars in parts.items()
        }
        yield self._gauge("tidegate_nodes", "Workers by phase.", phases, "NodeType", "phase")
        yield self._gauge("tidegate_pending_bundles", "Pending demand by state.", demand, "state", "reason")
        yield self._gauge(
            "tidegate_price_dollars_per_hour",
            "What the workers cost now.",
            {key: micros / MICRO for key, micros in prices.items()},
            "NodeType",
        )
        yield self._counter(
            "tidegate_spent_dollars", "What the workers have cost.", spent, "NodeType", "activity"
        )
        yield self._counter(
            "tidegate_failed_nodes",
            "Nodes that never came to work.",
            {(name,): state.failed for name, state in states.items()},
            "NodeType",
        )
        boots = {(name,): state.boot_ms / 1000 for name, state in states.items() if state.boot_ms}
        yield self._gauge(
            "tidegate_boot_seconds", "From launch to joining Ray, as a moving mean.", boots, "NodeType"
        )
        yield self._gauge(
            "tidegate_backing_off",
            "1 while a type is passed over.",
            {(name,): pause_of(view, name) is not None for name in names},
            "NodeType",
        )
        sources = {
            ("ray",): view.ray_problem is None,
            ("cloud",): view.listed and not view.listing_failure,
            ("cluster_file",): not view.config_failure,
        }
        yield self._gauge("tidegate_readable", "1 while a source can be read.", sources, "source")
        yield self._gauge("tidegate_last_event", "The number of the last event.", {(): view.seq})

    def _gauge(self, name: str, meaning: str, values: Values, *labels: str) -> Metric:
        return self._filled(GaugeMetricFamily(name, meaning, labels=(*labels, "SessionName")), values)

    def _counter(self, name: str, meaning: str, values: Values, *labels: str) -> Metric:
        return self._filled(CounterMetricFamily(name, meaning, labels=(*labels, "SessionName")), values)

    def _filled(self, family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> Metric:
        for labels, value in values.items():
            family.add_metric((*map(plain, labels), self._session), float(value))
        return family

    async def serve(self, address: str) -> None:
        """Answer /metrics and /healthz until cancelled. A port that is taken never stops the daemon."""
        host, port = _host_and_port(address)
        warned = False
        while True:
            try:
                server = await asyncio.start_server(self._answer, host, port, limit=MAX_REQUEST_BYTES)
            except OSError as error:
                if not warned:
                    logger.warning("No metrics until %s can be used: %s", address, error.strerror)
                warned = True
                await asyncio.sleep(BIND_RETRY_S)
            else:
                with closing(server):
                    await asyncio.Event().wait()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                method, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b" ")
                status, body = self._respond(method, rest.partition(b" ")[0].partition(b"?")[0])
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Length: {len(body)}\r\n"
                    "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nConnection: close\r\n\r\n"
                )
                writer.write(head.encode() + (b"" if method == b"HEAD" else body))
                await writer.drain()

    def _respond(self, method: bytes, path: bytes) -> tuple[HTTPStatus, bytes]:
        if method not in (b"GET", b"HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b""
        if path in (b"/metrics", b"/"):
            return HTTPStatus.OK, self.text()
        if path not in (b"/healthz", b"/health"):
            return HTTPStatus.NOT_FOUND, b"There are /metrics and /healthz.\n"
        problem = self.unhealthy()
        return HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, f"{problem or 'ok'}\n".encode()


def _by_resource(amounts: Amounts) -> Values:
    return {(name,): value for name, value in resources_of(amounts).items() if not name.startswith("node:")}


def _host_and_port(address: str) -> tuple[str, int]:
    """A port alone means loopback."""
    with suppress(ValueError):
        parts = urlsplit(f"//{address}" if ":" in address else f"//:{address}")
        if parts.port:
            return parts.hostname or "127.0.0.1", parts.port
    raise TidegateError(f"--metrics takes HOST:PORT, PORT or off, not {address!r}")
