"""A Ray that cannot be scaled gets one clear message, no traceback, and nothing launched."""

import socket

import pytest

from tests.live.scaled import cluster_file, daemon_for, scaled
from tests.support.daemon import Daemon
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.daemon.ray import wire

pytestmark = pytest.mark.live

EAGER = {"eager": {"resources": {"CPU": 1}, "min_workers": 1}}


def refusal(daemon):
    with daemon:
        assert daemon.exit_code() == 1
        (message,) = daemon.output.splitlines()
        assert not (daemon.state_dir / "machines").exists()
        assert not daemon.servers()
    return message


def test_an_unreachable_ray(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        message = refusal(Daemon(cluster_file(tmp_path, EAGER), tmp_path / "state", "--ray-address", address))
    assert message.startswith(f"tidegate: cannot reach Ray at {address} (Connection refused)")


def test_a_wrong_token_and_a_second_daemon_with_another_log(tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    file = cluster_file(other, EAGER)
    with scaled(tmp_path) as cluster:
        message = refusal(daemon_for(cluster.ray, file, other / "a", RAY_AUTH_TOKEN="wrong"))
        assert "refused the token in RAY_AUTH_TOKEN" in message
        message = refusal(daemon_for(cluster.ray, file, other / "b"))
        assert f"another tidegate daemon (process {cluster.daemon.process.pid} on " in message
        assert not cluster.ray.nodes()


def test_rays_own_autoscaler(tmp_path):
    with RayCluster({"AUTOSCALER_UPDATE_INTERVAL_S": "1"}, monitor=True) as ray:
        wait_for(lambda: ray.call(wire.KV_GET, keys=[b"AutoscalerMetricsAddress"]).results)
        message = refusal(daemon_for(ray, cluster_file(tmp_path, EAGER), tmp_path / "state"))
    assert "Ray's own autoscaler is running" in message and "--no-monitor" in message
