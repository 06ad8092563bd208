"""Placement groups, GPU fractions and `request_resources`, over time."""

from tests.scenarios.stage import cluster, idle_nodes, kind, launched, live, run, scenario
from tidegate.events import Bundles

FOUR = kind({"CPU": 4}, idle_timeout_s=60)


@scenario(cluster(four=FOUR))
async def test_f02_a_lost_bundle_of_a_strict_spread_takes_one_node(world):
    group = world.ray.submit_gang([{"CPU": 1}] * 3, "STRICT_SPREAD")
    await world.until(lambda: group.running == 3, within_s=200)
    await world.sleep(30)
    world.cloud.preempt(world.cloud.live[0])
    await world.sleep(300)
    assert (group.running, launched(world), live(world)) == (3, 4, 3)


@scenario(cluster(a=kind({"CPU": 4, "a": 1}, idle_timeout_s=60), b=kind({"CPU": 4}, labels={"disk": "ssd"})))
async def test_f03_an_idle_node_without_the_label_is_neither_counted_nor_kept(world):
    await idle_nodes(world, {"a": 1}, 1)
    group = world.ray.submit_gang([{"CPU": 4}] * 2, selectors=[{"disk": "ssd"}])
    await world.until(lambda: [each.node_type for each in world.cloud.live] == ["b", "b"], within_s=65)
    await world.until(lambda: group.running == 2, within_s=100)
    assert world.cloud.launched() == {"a": 1, "b": 2}


@scenario(cluster(gpus=kind({"CPU": 8, "GPU": 2})))
async def test_f04_a_fit_that_ray_keeps_declining_is_given_up(world):
    await run(world, {"GPU": 0.6}, 2, actor=True)
    await run(world, {"GPU": 0.6}, actor=True, within_s=150)
    assert launched(world) == 2


@scenario(cluster(four=FOUR), boot_s=240)
async def test_f10_a_node_reserved_for_a_group_outlasts_its_idle_timeout(world):
    await idle_nodes(world, {"CPU": 4}, 1)
    group = world.ray.submit_gang([{"CPU": 4}] * 2)
    await world.until(lambda: group.running == 2, within_s=300)
    assert launched(world) == live(world) == 2


@scenario(cluster(four=FOUR), seeds=10)
async def test_many_groups_and_tasks_together_take_what_they_need(world):
    jobs = [world.ray.submit_gang([{"CPU": 4}] * 2) for _ in range(5)]
    jobs.append(world.ray.submit({"CPU": 4}, count=6))
    await world.until(lambda: not any(job.pending for job in jobs), within_s=300)
    await world.sleep(100)
    assert launched(world) == 16


@scenario(cluster(four=FOUR))
async def test_requested_resources_are_a_floor_under_capacity_not_more_demand(world):
    await run(world, {"CPU": 4}, 2)
    world.ray.request([Bundles(resources={"CPU": 1}, count=20)])
    await world.sleep(1000)
    assert launched(world) == live(world) == 5
    world.ray.request([])
    await world.until(lambda: live(world) == 2, within_s=5)


@scenario(cluster(host=kind({"CPU": 4}, group_size=2, idle_timeout_s=60)), starts_ray=True)
async def test_the_hosts_of_a_replica_come_and_go_together(world):
    job = await run(world, {"CPU": 4}, 3)
    await world.sleep(200)
    assert live(world) == 4
    job.end()
    await world.until(lambda: not live(world), within_s=70)
    for one in world.cloud.machines:
        assert {each.ended_s for each in world.cloud.machines if each.group == one.group} == {one.ended_s}
