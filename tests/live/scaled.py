"""A real Ray head under a real `tidegate run`, whose log must verify when the test ends."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.daemon import TIDEGATE, Daemon
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.events import LaunchRequested

GIB = 2**30
SMALL = {"small": {"resources": {"CPU": 4, "memory": 8 * GIB}}}


def cluster_file(directory, types=SMALL, idle_s=600, **settings):
    head = {"head": {"resources": {"CPU": 0}, "max_workers": 0}}
    content = {
        "cluster_name": "live",
        "provider": {"type": "process"},
        "max_workers": 30,
        "idle_timeout_minutes": idle_s / 60,
        "head_node_type": "head",
        "available_node_types": {name: {"node_config": {}, **kind} for name, kind in (head | types).items()},
        **settings,
    }
    path = directory / "cluster.yaml"
    path.write_text(json.dumps(content))
    return path


def daemon_for(ray, file, state_dir, **variables):
    return Daemon(file, state_dir, "--ray-address", ray.address, env=ray.env | variables)


@dataclass
class Scaled:
    ray: RayCluster
    daemon: Daemon

    def launched(self):
        """The type of every node that was ever asked for."""
        return sorted(e.node_type for e in self.daemon.events(LaunchRequested) for _ in e.nodes)

    def workers(self):
        return [node for node in self.daemon.view().nodes.values() if node.managed]

    def wait_until_empty(self):
        wait_for(lambda: not self.workers(), interval_s=0.25)
        assert not self.ray.nodes()
        wait_for(lambda: len(self.ray.raylets()) == 1)  # A raylet leaves Ray a moment before it exits.

    def tidegate(self, *arguments):
        command = [TIDEGATE, *arguments, "--state-dir", self.daemon.state_dir]
        done = subprocess.run(command, capture_output=True, text=True, env=self.ray.env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


@contextmanager
def scaled(directory, ray=None, **file):
    with (
        ray or RayCluster() as ray,
        daemon_for(ray, cluster_file(directory, **file), directory / "state") as daemon,
    ):
        daemon.wait_until_scaling()
        cluster = Scaled(ray, daemon)
        yield cluster
        assert daemon.stop() == 0
        cluster.tidegate("replay", "--verify")
