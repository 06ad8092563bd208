"""Reports recorded from real Ray, fed to the core."""

import json

import pytest
from msgspec.structs import replace

from tests.core.bench import Bench
from tests.scenarios.stage import GIB, cluster, kind
from tests.support.data import DATA, needs_data
from tidegate.events import Bundles, DrainRequested, LaunchRequested, Raylet, TerminationRequested, Usage


def usage_of(node):
    used = {name: total - node["available"].get(name, 0) for name, total in node["total"].items()}
    idle_ms = node["idle_ms"] if node["status"] == "IDLE" else None
    return Usage(raylet=node["instance_id"], used={k: v for k, v in used.items() if v}, idle_ms=idle_ms)


@needs_data
@pytest.mark.parametrize("speed", [1.0, None])
@pytest.mark.parametrize(
    ("name", "needed"),
    [("5x4cpu-nodes-join", 5), ("48x1cpu-nodes-join-slowly", 12), ("48x1cpu-nodes-join-at-once", 12)],
)
def test_exactly_the_need_is_launched_and_none_of_it_is_cancelled(name, needed, speed):
    bench = Bench(cluster(upscaling_speed=speed, four=kind({"CPU": 4, "memory": 8 * GIB})))
    raylets = {}
    for line in (DATA / "ray-snapshots" / f"{name}.jsonl").read_text().splitlines():
        snapshot = json.loads(line)
        bench.wait_until(snapshot["t_ms"])
        for node in snapshot["nodes"]:
            if (raylet_id := node["instance_id"]) not in raylets:
                raylet = Raylet(id=raylet_id, head=raylet_id == "head", total=node["total"])
                raylets[raylet_id] = (
                    raylet if raylet.head else replace(raylet, instance=bench.next_instance())
                )
        bench.report(
            full=True,
            joined=tuple(raylets.values()),
            usage=tuple(map(usage_of, snapshot["nodes"])),
            pending=tuple(
                Bundles(resources=each["shape"], count=each["count"]) for each in snapshot["pending"]
            ),
        )
    bench.wait_until(60_000)

    # Under the pace, nodes join in the recording before we have asked for them. They are not ours.
    foreign = len(bench.view.strangers)
    launched = sum(len(each.nodes) for each in bench.commands(LaunchRequested))
    cancelled = sum(len(each.nodes) for each in bench.commands(TerminationRequested))
    assert speed or not foreign
    assert launched <= needed
    assert launched - cancelled + foreign == needed
    assert not bench.commands(DrainRequested)
