"""Races that the order of the log settles, and events that must not apply."""

import pytest
from msgspec import json

from tests.core.bench import Bench
from tests.scenarios.stage import cluster, kind
from tidegate.daemon.core.decide import decide
from tidegate.daemon.core.evolve import HANDLERS
from tidegate.daemon.core.view import Phase
from tidegate.events import (
    Attempt,
    AttemptFailed,
    AttemptStarted,
    Bundles,
    DrainRequested,
    Failure,
    Instance,
    InstanceFound,
    InstancesCreated,
    LaunchRequested,
    LoadReported,
    Moment,
    Raylet,
    RayStarting,
    SetupFailed,
    SetupRequested,
    TerminationRequested,
    Usage,
)
from tidegate.events.codec import EVENT_TYPES

CONFIG = cluster(four=kind({"CPU": 4}, idle_timeout_s=60))
TASK = (Bundles(resources={"CPU": 4}),)
CANCEL = TerminationRequested(epoch="e", decided_at=0, nodes=("e-1",), reason="unneeded")


def one_booting(**options):
    bench = Bench(CONFIG, **options)
    bench.report(pending=TASK)
    return bench


def test_every_event_has_a_handler():
    assert {each for each in EVENT_TYPES.values() if not issubclass(each, Moment)} == set(HANDLERS)


def test_deciding_leaves_the_view_as_it_was():
    bench = one_booting()
    bench.apply(LoadReported(epoch="e", uptime_ms=1, pending=(Bundles(resources={"CPU": 1}, count=90),)))
    before = json.encode(bench.view)
    assert decide(bench.view) == decide(bench.view) and decide(bench.view).commands
    assert json.encode(bench.view) == before


def test_a_cancellation_is_void_once_ray_is_starting():
    bench = one_booting()
    bench.apply(RayStarting(node="e-1"), CANCEL)
    assert bench.view.nodes["e-1"].phase is Phase.JOINING


@pytest.mark.parametrize(("code", "phase"), [("raylet_died", Phase.SPENT), ("exit_1", Phase.JOINING)])
def test_a_failed_start_is_given_up_at_once_only_if_its_raylet_is_known_to_be_dead(code, phase):
    bench = one_booting()
    bench.apply(SetupRequested(epoch="e", decided_at=0, node="e-1"), RayStarting(node="e-1"))
    bench.apply(SetupFailed(node="e-1", failure=Failure(kind="setup", code=code)))
    assert bench.view.nodes["e-1"].phase is phase


def test_a_start_is_void_once_the_node_is_cancelled():
    bench = one_booting()
    bench.apply(CANCEL, RayStarting(node="e-1"))
    assert bench.view.nodes["e-1"].phase is Phase.STOPPING


def test_an_instance_that_appears_for_a_cancelled_node_is_terminated():
    bench = one_booting(creates=False)
    bench.apply(
        AttemptStarted(attempt=Attempt(id="e-1-1", node_type="four", nodes=("e-1",))),
        AttemptFailed(
            attempt="e-1-1", node_type="four", failure=Failure(kind="no_capacity", code="X"), final=False
        ),
    )
    bench.apply(CANCEL, InstancesCreated(attempt="e-1-1", instances=(Instance(id="i-9", node_type="four"),)))
    [end] = [each for each in bench.tick() if isinstance(each, TerminationRequested)]
    assert (end.nodes, end.reason) == (("i-9",), "stray")


def test_a_deposed_daemons_report_does_not_apply():
    bench = Bench(CONFIG)
    bench.apply(LoadReported(epoch="old", uptime_ms=10**9, pending=TASK))
    assert (bench.tick(), bench.view.now_ms) == ([], 0)


def test_a_report_in_parts_applies_only_when_whole():
    bench = Bench(CONFIG)
    bench.apply(LoadReported(epoch="e", uptime_ms=0, pending=TASK, more=True))
    assert not bench.view.queues
    bench.report(part=1)
    assert len(bench.commands(LaunchRequested)) == 1


@pytest.mark.parametrize("cause", ["it starts Ray by itself", "the log lost its attempt"])
def test_a_late_machine_on_which_ray_may_start_is_adopted_and_not_terminated(cause):
    bench = one_booting(creates=False)
    if cause == "it starts Ray by itself":
        failure = Failure(kind="unknown", code="Timeout")
        bench.apply(
            AttemptStarted(attempt=Attempt(id="e-1-1", node_type="four", nodes=("e-1",)), starts_ray=True),
            AttemptFailed(attempt="e-1-1", node_type="four", failure=failure, final=True),
        )
    bench.apply(InstanceFound(instance=Instance(id="i-9", node_type="four", attempt="e-1-1")))
    bench.wait_until(60_000)
    assert bench.view.nodes["i-9"].phase is Phase.JOINING


def test_a_raylet_without_an_instance_id_is_matched_by_address():
    bench = Bench(CONFIG)
    bench.report(
        joined=(Raylet(id="r", address="10.0.0.7", total={"CPU": 4}),), usage=(Usage(raylet="r", idle_ms=0),)
    )
    bench.apply(InstanceFound(instance=Instance(id="i-7", node_type="four", address="10.0.0.7")))
    assert bench.tick() == []
    bench.wait_until(60_000)
    assert [each.node for each in bench.commands(DrainRequested)] == ["i-7"]


def test_adopted_nodes_get_their_whole_idle_timeout():
    bench, names = Bench(CONFIG), ("i-1", "i-2", "i-3")
    bench.report(
        joined=tuple(Raylet(id=name, instance=name, total={"CPU": 4}) for name in names),
        usage=tuple(Usage(raylet=name, idle_ms=10_000) for name in names),
    )
    bench.apply(*(InstanceFound(instance=Instance(id=name, node_type="four")) for name in names))
    bench.tick()
    bench.wait_until(49_000)
    assert not bench.commands(DrainRequested)
    bench.wait_until(50_000)
    assert len(bench.commands(DrainRequested)) == 3


def test_no_unmatched_instance_is_touched_while_an_unmatched_raylet_lives():
    bench = Bench(CONFIG)
    bench.report(joined=(Raylet(id="r", address="172.17.0.2", total={"CPU": 4}),))
    bench.apply(InstanceFound(instance=Instance(id="i-7", node_type="four", address="10.0.0.7")))
    bench.tick()
    bench.wait_until(7_200_000)
    assert not bench.commands((SetupRequested, TerminationRequested))
    [end] = bench.report(left=("r",))
    assert end.nodes == ("i-7",)


def test_a_shadow_decides_from_what_exists_and_does_not_repeat_itself():
    bench = one_booting(shadow=True)
    assert bench.tick() == [] and not bench.view.nodes
    [launch] = bench.report(pending=(Bundles(resources={"CPU": 4}, count=3),))
    assert len(launch.nodes) == 3


def test_a_raylet_that_one_report_omits_does_not_lose_its_machine():
    bench = one_booting()
    raylet = Raylet(id="r", instance=bench.next_instance(), total={"CPU": 4})
    working = {"full": True, "joined": (raylet,), "usage": (Usage(raylet="r", used={"CPU": 4}),)}
    bench.report(**working)
    bench.report(full=True)
    bench.wait_until(5_000)
    bench.report(**working)
    bench.wait_until(600_000)
    assert bench.view.nodes["e-1"].phase is Phase.RUNNING and not bench.commands(TerminationRequested)


def test_a_refusal_to_one_of_two_workers_waits_for_the_others_request():
    attempt = Attempt(id="e-1-1", node_type="four", nodes=("e-1",), zone="a")
    refusal = AttemptFailed(
        attempt="e-1-1", node_type="four", failure=Failure(kind="no_capacity"), final=False
    )
    lucky, unlucky = one_booting(creates=False), one_booting(creates=False)
    for bench in (lucky, unlucky):
        bench.apply(AttemptStarted(attempt=attempt), AttemptStarted(attempt=attempt), refusal)
        bench.tick()
        bench.wait_until(179_000)
        assert bench.view.nodes["e-1"].phase is Phase.CREATING
    lucky.apply(InstancesCreated(attempt="e-1-1", instances=(Instance(id="i-9", node_type="four"),)))
    unlucky.wait_until(180_000)
    assert [each.view.nodes["e-1"].phase for each in (lucky, unlucky)] == [Phase.BOOTING, Phase.REQUESTED]


def test_a_node_is_not_given_up_while_the_cloud_is_being_asked_for_it():
    bench = one_booting(creates=False)
    bench.wait_until(599_000)
    bench.apply(AttemptStarted(attempt=Attempt(id="e-1-1", node_type="four", nodes=("e-1",))))
    bench.wait_until(700_000)
    assert list(bench.view.nodes) == ["e-1"]
    bench.wait_until(1_200_000)
    assert bench.view.gone["e-1"].removal == "join_timeout"
