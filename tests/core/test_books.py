"""The view's books stay right through crashes, failures and unusual reports."""

from tests.core.bench import Bench
from tests.scenarios.stage import cluster, kind
from tidegate.daemon.core.decide import decide
from tidegate.events import (
    Bundles,
    DrainAccepted,
    Failure,
    Gang,
    Instance,
    InstanceFound,
    InstanceLost,
    LaunchRequested,
    LoadReported,
    Raylet,
    RayStarting,
    SetupFailed,
    TerminationRequested,
    Usage,
)

CONFIG = cluster(four=kind({"CPU": 4}))
WHOLE_NODE = (Bundles(resources={"CPU": 4}),)


def join(bench, raylet_id, cpus, **traits):
    raylet = Raylet(id=raylet_id, total={"CPU": cpus}, **traits)
    return bench.report(joined=(raylet,), usage=(Usage(raylet=raylet_id, idle_ms=0),))


def use(bench, raylet_id, cpus, **changes):
    return bench.report(usage=(Usage(raylet=raylet_id, used={"CPU": cpus}),), **changes)


def launched(bench):
    return sum(len(each.nodes) for each in bench.commands(LaunchRequested))


def test_a_group_whose_decision_a_crash_cut_short_is_planned_again():
    bench = Bench(CONFIG)
    join(bench, "head", 4, head=True)
    gang = Gang(id="g", strategy="PACK", bundles=(Bundles(resources={"CPU": 4}, count=3),))
    bench.apply(LoadReported(epoch="e", uptime_ms=0, gangs=(gang,)))
    on_the_head, _lost_launch = decide(bench.view).commands
    bench.apply(on_the_head)
    bench.tick()
    assert launched(bench) == 2
    bench.wait_until(300_000)
    assert launched(bench) == 2 and not bench.commands(TerminationRequested)


def test_usage_goes_with_a_machine_that_vanishes_before_its_raylet():
    bench = Bench(CONFIG)
    bench.report(pending=WHOLE_NODE)
    join(bench, "r", 4, instance=bench.next_instance())
    use(bench, "r", 4)
    bench.apply(InstanceLost(node="e-1"))
    bench.report(left=("r",))
    assert bench.view.used == {}


def test_resources_that_are_no_longer_used_are_forgotten():
    bench = Bench(CONFIG)
    join(bench, "head", 4, head=True)
    for number in range(3):
        bench.report(usage=(Usage(raylet="head", used={f"node:__internal_implicit_resource_{number}": 1}),))
    assert len(bench.view.used) == 1


def test_the_replacement_of_a_failed_node_of_the_floor_is_kept():
    bench = Bench(CONFIG)
    bench.report(requested=WHOLE_NODE)
    bench.tick()
    bench.apply(RayStarting(node="e-1"), SetupFailed(node="e-1", failure=Failure(kind="setup")))
    bench.tick()
    bench.wait_until(120_000)
    assert [each.nodes for each in bench.commands(TerminationRequested)] == [("e-1",)]
    assert launched(bench) == 2


def test_a_raylet_that_is_resized_counts_as_what_it_now_has():
    bench = Bench(CONFIG)
    join(bench, "head", 8, head=True)
    join(bench, "head", 2, head=True)
    bench.report(pending=WHOLE_NODE)
    assert launched(bench) == 1


def test_usage_on_nodes_that_a_selector_rules_out_puts_nothing_in_doubt():
    bench = Bench(cluster(four=kind({"CPU": 4}, labels={"pool": "a"})))
    join(bench, "head", 8, head=True)
    join(bench, "r", 4, labels={"pool": "a"})
    bench.report(pending=(Bundles(resources={"CPU": 4}, selectors=({"pool": "a"},)),))
    use(bench, "r", 1)
    for second in range(1, 14):
        bench.wait_until(second * 1000)
        use(bench, "head", 8 if second % 2 else 1)
    assert launched(bench) == 1


def test_a_raylet_that_joined_by_other_means_keeps_no_machine_that_we_drained():
    bench = Bench(CONFIG)
    join(bench, "by-hand", 4, address="10.0.0.9")
    ours = Raylet(id="r", address="10.0.0.7", total={"CPU": 4})
    bench.report(joined=(ours,), usage=(Usage(raylet="r", idle_ms=600_000),))
    bench.apply(InstanceFound(instance=Instance(id="i-7", node_type="four", address="10.0.0.7")))
    [drain] = bench.tick()
    bench.apply(DrainAccepted(node=drain.node, raylet="r"))
    bench.report(left=("r",))
    bench.wait_until(60_000)
    assert [each.nodes for each in bench.commands(TerminationRequested)] == [("i-7",)]
