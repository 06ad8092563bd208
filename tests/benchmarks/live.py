"""The same live workloads under Ray's v1 and v2 autoscalers and under tidegate.

    python -m tests.benchmarks.live run [CONTENDER [SCENARIO]] >> results.jsonl
    python -m tests.benchmarks.live summary < results.jsonl

Every run has a new head and real raylets. A launch is timed when the provider is asked for the node
(for tidegate, a little later: when the answer has been logged). Ray keeps its 5 s interval, and
submissions are spread evenly over that interval.
"""

import json
import os
import random
import socket
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from statistics import mean

import psutil

from tests.live.scaled import GIB, cluster_file, daemon_for
from tests.support.data import REPO
from tests.support.ray_cluster import HERE, RayCluster, wait_for
from tidegate.daemon.ray import wire
from tidegate.events import InstancesCreated
from tidegate.providers.process.head import RECOMMENDED

RAY_INTERVAL_S = 5
PROBES = 12
QUIET_S = 20
LINGER_S = 14
"""After all tasks run: time for a late surplus launch to show."""
HEAD_ID = "f" * 51 + "00000"

NODE = {"CPU": 4, "memory": 8 * GIB}
WORKLOADS = {  # The nodes needed, the tasks, and the statement that submits them.
    "5x4cpu": (5, 5, "refs = [hold.options(num_cpus=4).remote() for _ in range(5)]"),
    "48x1cpu": (12, 48, f"refs = [hold.options(memory={GIB}).remote() for _ in range(48)]"),
    "spread3": (
        3,
        3,
        'group = ray.util.placement_group([{"CPU": 2}] * 3, "STRICT_SPREAD")\n'
        "refs = [hold.options(num_cpus=2, placement_group=group).remote() for _ in range(3)]",
    ),
    "12actors": (
        1,
        0,
        "actors = [Holder.remote() for _ in range(12)]; ray.get([each.node.remote() for each in actors])",
    ),
}


@dataclass
class Contender:
    ray: RayCluster
    process: psutil.Process
    launches: object
    """A function that gives the time of each node's launch."""


@contextmanager
def tidegate(types, settings):
    with RayCluster(settings=settings) as ray:
        file = cluster_file(ray.directory, types)
        with daemon_for(ray, file, ray.directory / "state", TIDEGATE_METRICS=free_address()) as daemon:
            daemon.wait_until_scaling()

            def launches():
                return [e.at.timestamp() for e in daemon.events(InstancesCreated) for _ in e.instances]

            yield Contender(ray, psutil.Process(daemon.process.pid), launches)


@contextmanager
def rays_own(types, version):
    address = free_address()
    ray = RayCluster(
        {
            "PYTHONPATH": os.pathsep.join(map(str, [HERE / "ray_site", REPO])),
            "RAY_enable_autoscaler_v2": str(int(version == "v2")),
            "RAY_FAKE_CLUSTER": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_NODE_TYPE_NAME": "ray.head.default",
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        },
        monitor=True,
        settings={},
    )
    launches = ray.directory / "launches"
    launches.touch()
    steps = "initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"
    file = cluster_file(
        ray.directory,
        {"ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0}}
        | {name: {"min_workers": 0, "max_workers": 30, **kind} for name, kind in types.items()},
        head_node_type="ray.head.default",
        upscaling_speed=1000 if version == "v2" else 1,  # At 1, v2 launches one node per round.
        provider={
            "type": "external",
            "module": "tests.benchmarks.live_provider.Provider",
            "launches": str(launches),
            "gcs_address": address,
            "head_node_id": HEAD_ID,
            **dict.fromkeys(
                ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True
            ),
        },
        auth={},
        docker={},
        file_mounts={},
        cluster_synced_files=[],
        **{f"{step}_commands": [] for step in steps},
    )
    ray.options += ["--autoscaling-config", str(file), "--port", address.rpartition(":")[2]]
    with ray:
        (monitor,) = ray.processes(lambda p: any(word.endswith("/monitor.py") for word in p.cmdline()))
        wait_for(
            lambda: (
                ray.call(wire.KV_GET, keys=[b"__autoscaling_status"]).results
                or ray.call(wire.GET_STATUS).HasField("autoscaling_state")
            )
        )
        yield Contender(ray, monitor, lambda: [float(line) for line in launches.read_text().split()])


CONTENDERS = {
    "v1": lambda types: rays_own(types, "v1"),
    "v2": lambda types: rays_own(types, "v2"),
    "tidegate": lambda types: tidegate(types, {}),
    "tidegate-tuned": lambda types: tidegate(types, RECOMMENDED),
}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def latency(start):
    """One task at a time, each for a node type of its own. Then the cost of a quiet cluster."""
    types = {f"t{n}": {"resources": {**NODE, f"t{n}": 1}} for n in range(PROBES)}
    with start(types) as contender, contender.ray.driver() as driver:

        def shows():
            return contender.ray.call(wire.GET_STATE).cluster_resource_state.pending_resource_requests

        driver.run("refs = []")
        submitted, shown, due = [], [], time.time() + random.uniform(0, RAY_INTERVAL_S)
        for n in range(PROBES):
            # Each submission comes one twelfth of Ray's interval later in its round than the last.
            while due < time.time():
                due += RAY_INTERVAL_S
            time.sleep(max(0, due - time.time()))
            due += RAY_INTERVAL_S / PROBES
            submit = f"refs.append(hold.options(resources={{'t{n}': 1}}).remote())"
            submitted.append(driver.eval(f"(time.time(), {submit})[0]"))
            wait_for(shows, interval_s=0.01)
            shown.append(time.time())
            wait_for(lambda n=n: driver.running() > n and not shows())
        launches = contender.launches()
        assert len(launches) == PROBES, launches
        time.sleep(LINGER_S)
        cpu_s = sum(contender.process.cpu_times()[:2])
        time.sleep(QUIET_S)
        return {
            "shown_to_launch_s": mean(launches) - mean(shown),
            "submitted_to_launch_s": mean(launches) - mean(submitted),
            "quiet_cpu_percent": (sum(contender.process.cpu_times()[:2]) - cpu_s) / QUIET_S * 100,
            "memory_mb": contender.process.memory_info().rss / 2**20,
        }


def surplus(start, needed, tasks, submit):
    with start({"small": {"resources": NODE}}) as contender, contender.ray.driver() as driver:
        time.sleep(random.uniform(0, RAY_INTERVAL_S))
        began = time.time()
        driver.run(submit)
        wait_for(lambda: driver.running() == tasks, 150)
        all_running_s = time.time() - began
        time.sleep(LINGER_S)
        return {
            "needed": needed,
            "launched": len(contender.launches()),
            "all_running_s": all_running_s,
            "memory_mb": contender.process.memory_info().rss / 2**20,
        }


def run(only_contender=None, only_scenario=None):
    for scenario in [only_scenario] if only_scenario else ["latency", *WORKLOADS]:
        for name in [only_contender] if only_contender else CONTENDERS:
            with redirect_stdout(sys.stderr):
                start = CONTENDERS[name]
                result = latency(start) if scenario == "latency" else surplus(start, *WORKLOADS[scenario])
            print(
                json.dumps({"scenario": scenario, "contender": name, **result, "load": os.getloadavg()[0]}),
                flush=True,
            )


def summary():
    groups = defaultdict(list)
    for result in map(json.loads, sys.stdin):
        groups[result.pop("scenario"), result.pop("contender")].append(result)
    for (scenario, name), results in sorted(groups.items()):
        launched = [result.pop("launched") for result in results if "launched" in result]
        means = "  ".join(f"{key} {mean(each[key] for each in results):.3g}" for key in results[0])
        print(
            f"{scenario:8} {name:15} runs {len(results)}  {means}",
            *(["launched", launched] if launched else []),
        )


if __name__ == "__main__":
    {"run": run, "summary": summary}[sys.argv[1]](*sys.argv[2:])
