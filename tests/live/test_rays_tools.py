"""Ray's own tools keep working, even on a head that was started without its v2 flag."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.live.scaled import scaled
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.daemon.ray import wire

pytestmark = pytest.mark.live

TYPES = {
    "slow": {"resources": {"CPU": 4}, "max_workers": 3, "worker_setup_commands": ["sleep 600"]},
    "broken": {"resources": {"CPU": 2, "GPU": 1}, "max_workers": 2, "worker_setup_commands": ["exit 3"]},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    ray = RayCluster({"RAY_enable_autoscaler_v2": "0"})
    with scaled(tmp_path_factory.mktemp("tools"), ray, types=TYPES, max_workers=4) as running:
        yield running


def test_ray_status_shows_our_pending_and_failed_nodes(cluster):
    def status():
        command = [Path(sys.executable).with_name("ray"), "status", "-v", "--address", cluster.ray.address]
        text = subprocess.run(command, env=cluster.ray.env, capture_output=True, text=True, check=True).stdout
        return text if "slow, booting" in text and "LaunchFailed" in text else None

    with cluster.ray.driver() as driver:
        driver.run("refs = hold.options(num_cpus=4).remote(), hold.options(num_gpus=1).remote()")
        text = wait_for(status, interval_s=1)
        (node,) = (node for node in cluster.workers() if node.node_type == "slow")
    assert f" {node.id}: slow, booting" in text
    assert re.search(r"broken: LaunchFailed .* - setup", text)


def test_drivers_hear_of_infeasible_demand(cluster):
    with cluster.ray.driver() as driver:
        driver.run("ref = hold.options(num_gpus=16).remote()")
        wait_for(lambda: "tidegate can get no node for 1 x {1 CPU, 16 GPU}" in driver.output())
        (request,) = cluster.ray.call(wire.GET_STATUS).autoscaling_state.infeasible_resource_requests
        assert dict(request.resources_bundle) == {"CPU": 1, "GPU": 16}


def test_rays_libraries_get_the_clusters_configuration(cluster):
    with cluster.ray.driver() as driver:
        most = wait_for(
            lambda: driver.eval("ray._private.state.state.get_max_resources_from_cluster_config()")
        )
    assert (most["CPU"], most["GPU"]) == (3 * 4 + 2, 2)
