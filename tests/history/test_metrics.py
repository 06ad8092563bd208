"""Metrics and health, from a simulated cluster."""

import asyncio
import re
import socket
from importlib.util import find_spec
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.history.scenes import afternoon, burst
from tests.support.data import REPO
from tidegate.daemon.core.view import View
from tidegate.daemon.history.replay import fold
from tidegate.daemon.runtime import metrics as module
from tidegate.daemon.runtime.metrics import Metrics, host_and_port
from tidegate.daemon.runtime.nats_config import free_port
from tidegate.events import LoadReported, RayLost


def metrics_after(events, problem=None):
    view = fold(View(), events)
    metrics = Metrics(lambda: view, lambda: problem)
    for event in events:
        metrics.hear(event)
    return metrics


def samples(metrics):
    return [
        each for family in text_string_to_metric_families(metrics.text().decode()) for each in family.samples
    ]


def value(metrics, name, **labels):
    (found,) = (
        each.value for each in samples(metrics) if each.name == name and labels.items() <= each.labels.items()
    )
    return found


def until(minute):
    return [event for event in burst() if event.at.minute < minute]


def test_the_figures_follow_the_cluster():
    booting, running, over = (metrics_after(until(minute)) for minute in (1, 4, 59))
    for name, labels, expected in (
        ("autoscaler_pending_nodes", {"NodeType": "small"}, [3, 0, 0]),
        ("autoscaler_active_nodes", {"NodeType": "small"}, [0, 3, 0]),
        ("autoscaler_pending_resources", {"resource": "CPU"}, [12, 0, 0]),
        ("autoscaler_cluster_resources", {"resource": "CPU"}, [0, 12, 0]),
        ("autoscaler_started_nodes_total", {}, [3, 3, 3]),
        ("autoscaler_stopped_nodes_total", {}, [0, 0, 3]),
        ("tidegate_pending_bundles", {"state": "reserved"}, [12, 0, 0]),
        ("tidegate_price_dollars_per_hour", {"NodeType": "small"}, [0.6, 0.6, 0]),
    ):
        assert [value(each, name, **labels) for each in (booting, running, over)] == expected, name


def test_rays_names_are_rays_and_serve_its_dashboards():
    from ray.autoscaler._private.prom_metrics import AutoscalerPrometheusMetrics

    metrics = metrics_after(afternoon())
    metrics.hear(LoadReported(epoch="", uptime_ms=0, session_name="session_1"))
    rays = vars(AutoscalerPrometheusMetrics(session_name="session_1")).values()
    labels = {each._name: set(each._labelnames) for each in rays if hasattr(each, "_name")}
    ours = [each for each in samples(metrics) if each.name.startswith("autoscaler_")]
    for each in ours:
        assert set(each.labels) == labels[each.name.removesuffix("_total")]
        assert each.labels["SessionName"] == "session_1"
    panels = Path(find_spec("ray").origin).parent.glob("dashboard/modules/metrics/dashboards/*_panels.py")
    queried = {name for path in panels for name in re.findall(r"\((autoscaler_\w+)\{", path.read_text())}
    assert len(queried) >= 5 and queried <= {each.name for each in ours}


def test_spend_never_dips_between_scrapes():
    view = fold(View(), burst())
    metrics = Metrics(lambda: view, lambda: None)
    before = value(metrics, "tidegate_spent_dollars_total", activity="busy")
    view.types["small"].spent["busy"] -= 1e-6
    assert value(metrics, "tidegate_spent_dollars_total", activity="busy") == before > 0


def test_every_metric_is_in_the_docs():
    docs = (REPO / "docs/metrics.md").read_text()
    names = {each.name for each in samples(metrics_after(afternoon()))}
    assert [name for name in names if not name.startswith("process_") and f"`{name}`" not in docs] == []


def test_health_names_what_stops_scaling(monkeypatch):
    lost = RayLost(epoch=burst()[0].epoch, reason="unreachable")
    assert metrics_after(burst()).unhealthy() is None
    assert metrics_after([]).unhealthy() == "the daemon has not taken charge yet"
    assert metrics_after([*burst(), lost]).unhealthy() == "Ray is unreachable"
    assert metrics_after(burst(), "NATS is away").unhealthy() == "NATS is away"
    monkeypatch.setattr(module, "SILENT_MS", -1)
    assert metrics_after(burst()).unhealthy() == "the daemon has stopped deciding"


async def ask(port, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(request + b" HTTP/1.1\r\n\r\n")
    try:
        return await reader.read()
    finally:
        writer.close()


async def test_it_waits_for_a_taken_port_and_then_answers(monkeypatch, caplog):
    monkeypatch.setattr(module, "BIND_RETRY_S", 0.01)
    port = free_port()  # Not one that the kernel may give to a connection meanwhile.
    with socket.create_server(("127.0.0.1", port)):
        serving = asyncio.create_task(metrics_after(burst(), "NATS is away").serve(*host_and_port(str(port))))
        while "No metrics until" not in caplog.text:
            await asyncio.sleep(0.01)
    while isinstance((await asyncio.gather(ask(port, b"GET /"), return_exceptions=True))[0], OSError):
        await asyncio.sleep(0.01)
    assert re.fullmatch(rb"HTTP/1.1 503 .*\r\n\r\nNATS is away\n", await ask(port, b"GET /healthz"), re.S)
    assert b"\ntidegate_healthy{" in await ask(port, b"GET /metrics?x=1")
    assert (await ask(port, b"GET /other")).startswith(b"HTTP/1.1 404")
    assert (await ask(port, b"\xff")).startswith(b"HTTP/1.1 405")
    serving.cancel()


@pytest.mark.parametrize("address", ["localhost", "127.0.0.1:99999", "[::1"])
def test_a_malformed_address_is_a_usage_error(tidegate, address):
    assert "is not HOST:PORT" in tidegate("run", "absent.yaml", "--metrics", address, code=2).err
