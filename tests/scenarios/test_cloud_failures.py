"""Failures change the plan, and no machine is lost from sight."""

from itertools import pairwise

from tests.scenarios.stage import cluster, idle_nodes, kind, launched, live, run, scenario
from tidegate.daemon.core import failures
from tidegate.events import (
    AttemptStarted,
    DrainRequested,
    InstanceLost,
    InstancesCreated,
    ListingFailed,
    NodesTerminated,
)
from tidegate.providers.base import ProviderError

FOUR = kind({"CPU": 4}, idle_timeout_s=120)
ONE_TYPE = cluster(four=FOUR, upscaling_speed=None)
TWO_TYPES = cluster(spot=kind({"CPU": 4}, price_per_hour=0.1), dear=kind({"CPU": 6}, price_per_hour=0.5))


def tried(world):
    return [(each.attempt.node_type, each.attempt.zone) for each in world.events(AttemptStarted)]


@scenario(TWO_TYPES, zones=("a", "b"))
async def test_f16_no_capacity_moves_to_the_next_zone_then_the_next_type_and_later_back(world):
    world.cloud.stock = {("spot", "a"): 0, ("spot", "b"): 0}
    world.ray.submit({"CPU": 4}, count=4)
    await world.until(lambda: launched(world) == 4, within_s=6)
    assert tried(world) == [("spot", "a"), ("spot", "b"), ("dear", "a")]
    world.cloud.stock = {}
    await world.sleep(130)
    await run(world, {"CPU": 4})
    assert tried(world)[3:] == [("spot", "a")]


@scenario(ONE_TYPE, zones=("a", "b"))
async def test_f17_the_shortfall_of_a_partial_launch_is_planned_again_at_once(world):
    world.cloud.stock = {("four", "a"): 7}
    job = world.ray.submit({"CPU": 4}, count=20)
    await world.until(lambda: launched(world) == 20, within_s=6)
    await world.until(lambda: job.running == 20, within_s=200)
    assert launched(world) == 20


@scenario(cluster(four=kind({"CPU": 4}, min_workers=3), other=kind({"CPU": 8})))
async def test_f18_a_spent_quota_backs_off_shows_and_leaves_other_types_to_work(world):
    world.cloud.quota["four"] = 0
    await run(world, {"CPU": 4})
    await world.sleep(3600)
    assert world.cloud.launched() == {"other": 1}
    assert 4 <= tried(world).count(("four", "")) <= 10
    assert failures.pause_of(world.view, "four").failure.kind == "quota"


@scenario(ONE_TYPE)
async def test_f19_a_type_whose_setup_keeps_failing_is_paused_for_longer_and_longer(world):
    world.cloud.broken.add("four")
    job = world.ray.submit({"CPU": 4}, count=3)
    await world.sleep(4 * 3600)
    assert world.cloud.peak[""] <= 6
    assert launched(world) <= 3 * 13
    gaps = [b.launched_s - a.launched_s for a, b in pairwise(world.cloud.machines)]
    assert max(gaps) >= 3600
    world.cloud.broken.clear()
    await world.until(lambda: job.running == 3, within_s=4000)


@scenario(ONE_TYPE, seeds=1)
async def test_f20_throttled_listings_lose_no_node(world):
    await run(world, {"CPU": 4}, 200)
    world.cloud.refuse["instances"] = "throttled"
    await world.sleep(600)
    assert len(world.events(ListingFailed)) == 1
    del world.cloud.refuse["instances"]
    await world.until(lambda: world.view.listing_failure is None, within_s=90)
    assert launched(world) == live(world) == 200


@scenario(ONE_TYPE)
async def test_f21_an_interrupted_node_is_closed_and_replaced_before_it_dies(world):
    job = await run(world, {"CPU": 4}, 4)
    world.cloud.preempt(world.cloud.live[0], notice_s=120)
    await world.until(lambda: launched(world) == 5, within_s=10)
    [drain] = world.events(DrainRequested)
    assert drain.close and 110 <= drain.deadline_s <= 120
    await world.sleep(300)
    assert (launched(world), live(world), job.running) == (5, 4, 4)


def trouble_terminating(world, machine, trouble):
    terminate = world.cloud.terminate

    async def troubled(instances):
        if any(each.id == machine.id for each in instances):
            await trouble()
        await terminate(instances)

    world.cloud.terminate = troubled


@scenario(ONE_TYPE)
async def test_f22_a_call_that_never_returns_holds_up_nothing_else(world):
    await idle_nodes(world, {"CPU": 4}, 3)
    trouble_terminating(world, world.cloud.live[0], lambda: world.sleep(10**9))
    await world.sleep(130)
    await run(world, {"CPU": 4}, within_s=110)
    await world.until(lambda: live(world) == 2, within_s=400)


@scenario(ONE_TYPE, keeps_stopped=True)
async def test_f23_two_launches_never_claim_the_same_stopped_instance(world):
    world.start_worker()
    await idle_nodes(world, {"CPU": 4}, 1)
    await world.until(lambda: not live(world), within_s=130)
    first = world.ray.submit({"CPU": 4})
    await world.sleep(1)
    await run(world, {"CPU": 3})
    old, *new = (each.id for each in world.cloud.machines)
    assert first.running and len(set(new)) == 2 and old in new


@scenario(ONE_TYPE)
async def test_f26_an_instance_made_just_before_a_crash_is_found_again(world):
    launch = world.cloud.launch

    async def launch_and_die(attempt):
        world.cloud.launch = launch
        await launch(attempt)
        world.crash()
        await world.sleep(10**9)

    world.cloud.launch = launch_and_die
    job = world.ray.submit({"CPU": 4})
    await world.sleep(30)
    assert launched(world) == 1 and not world.events(InstancesCreated)
    world.start()
    await world.until(lambda: job.running, within_s=200)
    await world.sleep(600)
    assert launched(world) == live(world) == 1


@scenario(ONE_TYPE)
async def test_f27_after_the_gcs_was_away_its_workers_are_kept_and_new_demand_is_served(world):
    await run(world, {"CPU": 4}, 3)
    world.ray.reachable = False
    await world.sleep(60)
    world.ray.reachable = True
    await run(world, {"CPU": 4})
    assert launched(world) == live(world) == 4


@scenario(ONE_TYPE)
async def test_f28_one_machine_that_cannot_be_terminated_keeps_no_other(world):
    await idle_nodes(world, {"CPU": 4}, 50)
    odd = world.cloud.live[7]

    async def refuse():
        raise ProviderError("bad_config", "InvalidInstanceID.Malformed")

    trouble_terminating(world, odd, refuse)
    await world.until(lambda: world.cloud.live == [odd], within_s=150)
    world.cloud.preempt(odd)
    await world.until(lambda: list(world.view.nodes) == ["head"], within_s=60)


@scenario(ONE_TYPE)
async def test_f29_a_preempted_worker_is_replaced_and_the_others_are_left_alone(world):
    job = await run(world, {"CPU": 4}, 20)
    world.cloud.preempt(world.cloud.live[3])
    await world.sleep(300)
    assert (launched(world), live(world), job.running) == (21, 20, 20)


@scenario(ONE_TYPE)
async def test_an_instance_whose_raylet_died_is_removed(world):
    job = await run(world, {"CPU": 4}, 2)
    world.ray.kill(world.ray.workers[0])
    await world.sleep(200)
    assert (launched(world), live(world), job.running) == (3, 2, 2)


@scenario(ONE_TYPE)
async def test_workers_rejoin_a_replaced_head(world):
    job = await run(world, {"CPU": 4}, 3)
    world.replace_head()
    await world.until(lambda: job.running == 3, within_s=20)
    await world.sleep(600)
    assert launched(world) == live(world) == 3


@scenario(ONE_TYPE)
async def test_a_daemon_with_an_empty_log_adopts_running_and_booting_machines(world):
    await run(world, {"CPU": 4}, 3)
    job = world.ray.submit({"CPU": 4}, count=2)
    await world.sleep(20)
    world.lose_tail(len(world.log.events))
    await world.until(lambda: job.running == 2, within_s=200)
    await world.sleep(600)
    assert launched(world) == live(world) == 5


@scenario(ONE_TYPE)
async def test_an_interrupted_node_with_a_driver_is_not_closed_since_its_raylet_would_exit(world):
    [node] = await idle_nodes(world, {"CPU": 4}, 1)
    driver = world.ray.hold(node, "driver")
    await world.sleep(2)
    world.cloud.preempt(world.cloud.live[0], notice_s=120)
    await world.sleep(119)
    assert driver.running and not world.events(DrainRequested)


@scenario(TWO_TYPES, seeds=1, zones=tuple("abcdef"), call_s=60)
async def test_zones_that_refuse_slowly_are_each_tried_once_before_the_next_type(world):
    world.cloud.stock = {("spot", zone): 0 for zone in "abcdef"}
    world.ray.submit({"CPU": 4})
    await world.until(lambda: launched(world), within_s=590)
    assert tried(world) == [*(("spot", zone) for zone in "abcdef"), ("dear", "a")]


@scenario(ONE_TYPE, visible_within_s=0)
async def test_a_machine_that_leaves_the_listing_while_we_terminate_it_is_not_called_lost(world):
    await idle_nodes(world, {"CPU": 4}, 1)
    terminate = world.cloud.terminate

    async def slow_to_answer(instances):
        await terminate(instances)
        await world.sleep(170)  # The cloud lists an ended machine for two minutes.

    world.cloud.terminate = slow_to_answer
    await world.sleep(400)
    assert [len(world.events(each)) for each in (InstanceLost, NodesTerminated)] == [0, 1]
