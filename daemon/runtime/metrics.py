"""Serves Prometheus metrics and a health check."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Final
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tidegate.daemon.core.timing import SILENT_MS
from tidegate.daemon.core.view import View
from tidegate.daemon.runtime.figures import METRICS, Figure, figures
from tidegate.events import Event, LoadReported, Moment, phrases
from tidegate.events.words import plain

DEFAULT_ADDRESS: Final = "127.0.0.1:44217"
"""The port of Ray's autoscaler, which existing Prometheus configurations scrape."""
BIND_RETRY_S: Final = 30
REQUEST_TIMEOUT_S: Final = 10
MAX_REQUEST_BYTES: Final = 16_384
RAY_COUNTERS: Final = {
    "setup_finished": "autoscaler_successful_updates_total",
    "setup_failed": "autoscaler_failed_updates_total",
    "attempt_failed": "autoscaler_node_launch_exceptions_total",
    "config_rejected": "autoscaler_config_validation_exceptions_total",
}
"""Events that Ray counts too."""

logger = logging.getLogger(__name__)


class Metrics(Collector):
    """Reads the view when it is scraped, on the daemon's own loop, and costs next to nothing otherwise."""

    def __init__(self, view: Callable[[], View | None], problem: Callable[[], str | None]) -> None:
        self._view = view
        self._problem = problem
        self._session = ""
        self._events: Counter[str] = Counter()
        self._decided_s: float | None = None
        self._served: dict[tuple[str, ...], float] = {}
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
        sums: dict[str, dict[tuple[str, ...], float]] = {name: defaultdict(float) for name in METRICS}
        for name, amount, *labels in self._figures():
            sums[name][tuple(labels)] += amount
        for name, (meaning, *label_names) in METRICS.items():
            counts = name.endswith("_total")
            kind = CounterMetricFamily if counts else GaugeMetricFamily
            family = kind(name, meaning, labels=[*label_names, "SessionName"])
            for values, total in sums[name].items():
                shown = self._steady((name, *values), total) if counts else round(total, 6)
                family.add_metric([*map(plain, values), self._session], shown)
            yield family

    def _figures(self) -> Iterator[Figure]:
        yield "tidegate_healthy", self.unhealthy() is None
        yield from (("tidegate_events_total", count, kind) for kind, count in self._events.items())
        yield from ((name, self._events[kind]) for kind, name in RAY_COUNTERS.items())
        if (view := self._view()) and view.cluster:
            yield from figures(view, view.cluster, datetime.now(UTC))

    def _steady(self, series: tuple[str, ...], total: float) -> float:
        """Spend dips when an event is dated before a scrape, and Prometheus takes any dip for a reset."""
        before = self._served.get(series, 0)
        self._served[series] = before if before / 2 < total < before else total
        return self._served[series]

    async def serve(self, host: str, port: int) -> None:
        """Answer /metrics and /healthz until cancelled. A port that is taken never stops the daemon."""
        warned = False
        while True:
            try:
                server = await asyncio.start_server(self._answer, host, port, limit=MAX_REQUEST_BYTES)
            except OSError as error:
                if not warned:
                    logger.warning("No metrics until %s:%d can be used: %s", host, port, error.strerror)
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


def host_and_port(address: str) -> tuple[str, int]:
    """A port alone means loopback."""
    with suppress(ValueError):
        parts = urlsplit(f"//{address}" if ":" in address else f"//:{address}")
        if parts.port:
            return parts.hostname or "127.0.0.1", parts.port
    raise ValueError(f"{address!r} is not HOST:PORT, PORT or off")
