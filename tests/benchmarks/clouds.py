"""How soon 500 nodes are asked for, and how often a quiet cluster of 2,000 calls its cloud.

`tidegate run` and Ray's v2 autoscaler, each with its real provider and in a process of its own, face
the same fake EC2, with 200 ms of latency and an account's default rate limits. The load is made up,
and no machine ever boots.

    python -m tests.benchmarks.clouds [burst] [burst-ray] [burst-gce] [quiet] [quiet-ray]
"""

import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.providers.files import cluster_file
from tests.runtime.fake_gcs import NODE, FakeGcs, Raylet
from tests.support.daemon import Daemon
from tests.support.fake_ec2 import IMAGE, FakeEc2
from tests.support.fake_gce import FakeGce
from tests.support.ray_cluster import wait_for
from tests.support.sshd import write_program

BURST = 500
QUIET = 2000
LATENCY_S = 0.2
WINDOW_S = 150
RAY_INTERVAL_S = 5


class SettledEc2(FakeEc2):
    """moto takes seconds over a long listing, which would slow both sides' polling."""

    def __init__(self):
        super().__init__()
        self._listings = {}

    def _DescribeInstances(self, request):
        if request.body not in self._listings:
            self._listings[request.body] = super()._DescribeInstances(request)
        return self._listings[request.body]


def running(cloud, kind, node_type, count):
    tags = {"ray-cluster-name": "demo", "ray-node-type": kind, "ray-user-node-type": node_type}
    tagged = [{"ResourceType": "instance", "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]}]
    made = cloud.client.run_instances(
        ImageId=IMAGE, SubnetId=cloud.subnets[0], MinCount=count, MaxCount=count, TagSpecifications=tagged
    )
    return [each["InstanceId"] for each in made["Instances"]]


@contextmanager
def staged(cloud, **provider):
    with cloud, tempfile.TemporaryDirectory() as directory:
        types = {
            "head": {"node_config": cloud.node_config(), "resources": {"CPU": 0}, "max_workers": 0},
            "small": {"node_config": cloud.node_config(), "resources": {k: int(v) for k, v in NODE.items()}},
        }
        cloud.latency_s, cloud.rate_limited = LATENCY_S, True
        keys = {"available_node_types": types, "max_workers": 5000, "upscaling_speed": 1000}
        yield cluster_file(Path(directory), cloud, provider, **keys)


@contextmanager
def tidegate(cloud, workers=()):
    with staged(cloud, cache_stopped_nodes=isinstance(cloud, FakeEc2)) as file, FakeGcs() as gcs:
        gcs.raylets = [Raylet(instance, busy=True) for instance in (workers and workers())]
        gcs.tasks = len(gcs.raylets)
        write_program(file.parent / "ssh", "sleep 5; exit 255")
        env = (
            os.environ | cloud.env | {"PATH": f"{file.parent}:{os.environ['PATH']}", "HOME": str(file.parent)}
        )
        with Daemon(file, file.parent / "state", "--ray-address", gcs.address, env=env) as daemon:
            daemon.wait_for("Reading the load of Ray", timeout_s=300)
            yield gcs


def run_rays_loop(file, env, head, workers, tasks, rounds):
    """The loop of Ray's monitor. Only the GCS is a stand-in."""
    os.environ.update(env)
    from ray.autoscaler.v2.autoscaler import Autoscaler
    from ray.autoscaler.v2.instance_manager.config import FileConfigReader
    from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

    def node(instance, node_type, total):
        names = {"node_id": instance.encode(), "instance_id": instance, "ray_node_type_name": node_type}
        return names | {"status": "RUNNING", "total_resources": total}

    nodes = [node(head, "head", {"node:__internal_head__": 1}), *(node(w, "small", NODE) for w in workers)]
    pending = [{"request": {"resources_bundle": NODE}, "count": tasks}] if tasks else []
    state = {"node_states": nodes, "pending_resource_requests": pending}

    class Gcs:
        address = "127.0.0.1:6379"
        get_cluster_resource_state = GetClusterResourceStateReply(
            cluster_resource_state=state
        ).SerializeToString

    autoscaler = Autoscaler("session", FileConfigReader(file), Gcs())
    while True:
        assert autoscaler.update_autoscaling_state()
        rounds.append(time.monotonic())
        time.sleep(RAY_INTERVAL_S)


@contextmanager
def ray(cloud, workers=(), tasks=0):
    """The times at which its rounds ended."""
    processes = multiprocessing.get_context("spawn")
    with (
        staged(cloud, cache_stopped_nodes=True, disable_node_updaters=True) as file,
        processes.Manager() as shared,
    ):
        (head,), rounds = running(cloud, "head", "head", 1), shared.list()
        arguments = (file, cloud.env, head, workers and workers(), tasks, rounds)
        (process := processes.Process(target=run_rays_loop, args=arguments)).start()
        try:
            yield rounds
        finally:
            process.kill()


def last_request(cloud):
    wait_for(lambda: sum(count for *_, count in cloud.launches) >= BURST, 900, 0.2)
    return cloud.launches[-1][0]


def burst():
    with tidegate(cloud := FakeEc2()) as gcs:
        time.sleep(15)  # Past the daemon's settling time after a start.
        start, gcs.tasks = time.monotonic(), BURST
        took_s = last_request(cloud) - start
        return f"{took_s:.2f} s, {len(cloud.launches)} requests, {cloud.throttled} throttled"


def burst_gce():
    with tidegate(cloud := FakeGce()) as gcs:
        time.sleep(15)
        start, gcs.tasks = time.monotonic(), BURST
        wait_for(lambda: len(cloud.machines) >= BURST, 300)
        return f"{time.monotonic() - start:.2f} s, {cloud.calls['insert']} requests"


def burst_ray():
    with ray(cloud := FakeEc2(), tasks=BURST) as rounds:
        last, first = last_request(cloud), cloud.launches[0][0]
        waits = sum(first < each for each in rounds if each < last)
        return (
            f"{last - first:.0f} s from its first request, {len(cloud.launches)} requests, "
            f"{cloud.throttled} throttled; its sleeps alone take {waits * RAY_INTERVAL_S} s"
        )


def calls_per_minute(cloud):
    before = cloud.calls.copy()
    time.sleep(WINDOW_S)
    calls = cloud.calls - before
    return f"{calls.total() * 60 / WINDOW_S:.1f} calls a minute: {dict(calls)} in {WINDOW_S} s"


def quiet():
    cloud = SettledEc2()
    with tidegate(cloud, lambda: running(cloud, "worker", "small", QUIET)):
        wait_for(lambda: cloud.calls["DescribeInstances"] >= 4, 300)
        return calls_per_minute(cloud)


def quiet_ray():
    cloud = SettledEc2()
    with ray(cloud, lambda: running(cloud, "worker", "small", QUIET)) as rounds:
        wait_for(lambda: len(rounds) >= 3, 900, 1)
        return calls_per_minute(cloud)


if __name__ == "__main__":
    parts = {
        each.__name__.replace("_", "-"): each for each in (burst, burst_ray, burst_gce, quiet, quiet_ray)
    }
    for name in sys.argv[1:] or parts:
        print(f"{name}: {parts[name]()}", flush=True)
