"""What is removed, when, and what never is."""

from msgspec.structs import replace

from tests.scenarios.stage import cluster, edited, idle_nodes, kind, launched, live, run, scenario
from tidegate.events import DrainRefused, DrainRequested

FOUR = kind({"CPU": 4}, idle_timeout_s=120)
ONE_TYPE = cluster(four=FOUR)


@scenario(
    cluster(
        spot=kind({"CPU": 4}, spot=True, max_workers=6, idle_timeout_s=120),
        on_demand=kind({"CPU": 4}, min_workers=1, idle_timeout_s=120),
    ),
    seeds=10,
)
async def test_idle_workers_go_down_to_the_minimum_whatever_the_head_holds(world):
    job = await run(world, {"CPU": 4}, 10)
    world.ray.hold(world.ray.head, "object")
    job.end()
    world.cloud.preempt(next(each for each in world.cloud.live if each.node_type == "spot"))
    await world.sleep(119)
    assert live(world) == 9
    await world.until(lambda: live(world) == 1, within_s=4)
    await world.sleep(600)
    assert [each.node_type for each in world.cloud.live] == ["on_demand"]
    assert launched(world) == 10


@scenario(edited(ONE_TYPE, "four", min_workers=3))
async def test_f11_exactly_the_nodes_above_the_minimum_go(world):
    await idle_nodes(world, {"CPU": 4}, 5)
    await world.sleep(600)
    assert (launched(world), live(world), len(world.events(DrainRequested))) == (5, 3, 2)


@scenario(ONE_TYPE)
async def test_f12_an_actor_without_cpus_keeps_its_node(world):
    [node] = await idle_nodes(world, {"CPU": 4}, 1)
    world.ray.submit({}, actor=True, selectors=[{"ray.io/node-id": node.id}])
    await world.sleep(1000)
    assert (launched(world), live(world), world.events(DrainRequested)) == (1, 1, [])


async def kept_while_it_holds(world, what):
    [node] = await idle_nodes(world, {"CPU": 4}, 1)
    held = world.ray.hold(node, what)
    await world.sleep(600)
    held.end()
    await world.sleep(119)
    assert live(world) == 1
    await world.until(lambda: not live(world), within_s=5)


@scenario(ONE_TYPE)
async def test_f13_the_only_copy_of_an_object_keeps_its_node_and_then_the_timer_starts(world):
    await kept_while_it_holds(world, "object")


@scenario(ONE_TYPE)
async def test_a_driver_keeps_its_node_and_then_the_timer_starts(world):
    await kept_while_it_holds(world, "driver")


@scenario(ONE_TYPE, miscount_s=0)
async def test_f14_a_node_that_ray_will_not_drain_stays_in_service(world):
    await idle_nodes(world, {"CPU": 4}, 1)
    drain, jobs = world.ray.drain, []

    def land_a_task_first(*arguments, **options):
        jobs.append(world.ray.submit({"CPU": 4}))
        return drain(*arguments, **options)

    world.ray.drain = land_a_task_first
    await world.sleep(600)
    assert [each.reason for each in world.events(DrainRefused)] == ["busy"]
    assert (launched(world), live(world), jobs[0].running) == (1, 1, 1)


@scenario(cluster(max_workers=10, four=FOUR))
async def test_f15_a_lower_maximum_cancels_what_has_not_started_ray(world):
    running = await run(world, {"CPU": 4}, 4)
    world.ray.submit({"CPU": 4}, count=6)
    await world.until(lambda: launched(world) == 9, within_s=4)  # The pace holds the last one back.
    world.configure(replace(world.cloud.cluster, max_workers=4))
    await world.sleep(300)
    assert (launched(world), live(world), running.running) == (9, 4, 4)
    assert not world.events(DrainRequested)


@scenario(ONE_TYPE)
async def test_f25_an_unchanged_file_replaces_nothing(world):
    await idle_nodes(world, {"CPU": 4}, 2)
    world.configure(replace(ONE_TYPE))
    await world.sleep(100)
    assert launched(world) == live(world) == 2


@scenario(cluster(four=FOUR, old=kind({"CPU": 4, "old": 1})))
async def test_f25_the_nodes_of_a_deleted_type_go_as_they_become_idle(world):
    await run(world, {"CPU": 4}, 1)
    job = await run(world, {"old": 1}, 2)
    world.configure(ONE_TYPE)
    await world.sleep(300)
    assert live(world) == 3
    job.end()
    await world.until(lambda: [each.node_type for each in world.cloud.live] == ["four"], within_s=10)


@scenario(edited(ONE_TYPE, "four", min_workers=2, digest="one"))
async def test_outdated_nodes_are_replaced_as_they_become_idle(world):
    job = await run(world, {"CPU": 4}, 1)
    world.configure(edited(world.cloud.cluster, "four", digest="two"))
    await world.sleep(300)
    assert (launched(world), live(world), job.running) == (3, 2, 1)


@scenario(edited(ONE_TYPE, "four", min_workers=2, digest="one"))
async def test_a_new_digest_key_outdates_nothing(world):
    await world.sleep(200)
    world.configure(replace(edited(world.cloud.cluster, "four", digest="two"), digest_key="other"))
    await world.sleep(300)
    assert launched(world) == live(world) == 2


@scenario(ONE_TYPE)
async def test_a_clock_jump_removes_nothing(world):
    await idle_nodes(world, {"CPU": 4}, 2)
    world.ray.submit({"CPU": 4}, count=3)
    await world.sleep(20)
    world.jump_clock(86_400)
    await world.sleep(100)
    assert launched(world) == live(world) == 3


@scenario(ONE_TYPE)
async def test_nothing_is_bought_or_removed_while_ray_is_unreachable(world):
    await idle_nodes(world, {"CPU": 4}, 2)
    world.configure(edited(ONE_TYPE, "four", max_workers=9))
    world.ray.reachable = False
    await world.sleep(5)
    world.configure(cluster(four=FOUR, other=kind({"CPU": 2}, min_workers=1)))
    await world.sleep(3600)
    assert launched(world) == live(world) == 2
    world.ray.reachable = True
    await world.until(lambda: [each.node_type for each in world.cloud.live] == ["other"], within_s=5)


@scenario(ONE_TYPE)
async def test_a_raylet_that_joined_by_other_means_is_capacity_and_is_left_alone(world):
    foreign = world.ray.join({"CPU": 4})
    (await run(world, {"CPU": 4}, 3)).end()
    await world.sleep(600)
    assert (launched(world), live(world), world.ray.workers) == (2, 0, [foreign])


@scenario(ONE_TYPE, seeds=1)
async def test_a_quiet_cluster_appends_one_event_a_minute(world):
    await run(world, {"CPU": 4}, 20)
    before = len(world.log.events)
    await world.sleep(3600)
    assert len(world.log.events) - before <= 61
