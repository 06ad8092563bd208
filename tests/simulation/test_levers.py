"""What lowers the bill, and what each lever must leave alone."""

from tests.scenarios.stage import GIB, SETTLE_S, cluster, kind, launched, live, run, scenario
from tidegate.events import DrainRequested

FOURS = cluster(four=kind({"CPU": 4}), upscaling_speed=None)
ONE = {"CPU": 1}


def sized(cpus, price):
    return kind({"CPU": cpus, "memory": cpus * 4 * GIB}, price_per_hour=price)


async def a_quarter_used(world):
    """Eight nodes that were full, each left with one task."""
    job = await run(world, ONE, 32)
    last = [next(iter(node.work)) for node in world.ray.workers]
    world.ray.end([each for each in job.work if each not in last])
    return last


@scenario(FOURS)
async def test_nodes_that_were_surplus_for_the_timeout_go_once_idle_and_the_rest_stay_warm(world):
    last = await a_quarter_used(world)
    await world.sleep(400)
    assert not world.events(DrainRequested)
    world.ray.end(last)
    await world.until(lambda: live(world) == 2, within_s=10)
    await world.sleep(280)
    assert live(world) == 2
    await world.until(lambda: not live(world), within_s=25)


@scenario(FOURS)
async def test_capacity_that_was_in_use_within_the_timeout_stays(world):
    last = await a_quarter_used(world)
    await world.sleep(100)
    world.ray.end(last)
    await world.sleep(195)
    assert live(world) == 8
    await world.until(lambda: live(world) == 2, within_s=10)


@scenario(FOURS, boot_spread=0)
async def test_nodes_that_join_after_their_queue_has_gone_were_never_in_use(world):
    await run(world, ONE, 8)
    job = world.ray.submit(ONE, count=32)
    await world.until(lambda: sum(each.told_to_start for each in world.cloud.machines) == 10, within_s=120)
    job.end()
    await world.until(lambda: len(world.ray.workers) > 2, within_s=30)
    await world.until(lambda: live(world) == 2, within_s=4 * SETTLE_S)


@scenario(FOURS, boot_spread=0.5, miscount_s=1)
async def test_nodes_that_worked_one_after_another_all_stay_warm(world):
    job = world.ray.submit({"CPU": 4}, count=12, duration_s=4)
    await world.until(lambda: job.finished == 12, within_s=200)
    await world.sleep(150)
    worked = [each for each in world.cloud.machines if each.raylet and each.raylet.occupied_s > 2]
    assert live(world) >= len(worked) > 1


@scenario(FOURS)
async def test_room_that_no_task_could_use_is_no_surplus(world):
    job = await run(world, {"CPU": 2.1}, 8)
    await world.sleep(400)
    job.end()
    await world.sleep(295)
    assert live(world) == 8


@scenario(FOURS)
async def test_a_node_whose_worker_owns_objects_gets_its_whole_timeout(world):
    last = await a_quarter_used(world)
    await world.sleep(400)
    node = last[0].node
    owner = world.ray.hold(node, "owner")
    world.ray.end(last[:1])
    await world.sleep(295)
    assert node.alive and len(world.events(DrainRequested)) == 1
    owner.end()
    await world.until(lambda: not node.alive, within_s=8)


@scenario(FOURS)
async def test_what_ran_unseen_counts_as_use(world):
    last = await a_quarter_used(world)
    await world.sleep(400)
    world.ray.reachable = False
    world.ray.submit(ONE, count=24, duration_s=20)
    await world.sleep(40)
    world.ray.reachable = True
    world.ray.end(last)
    await world.sleep(280)
    assert live(world) == 8


async def flood(world, duration_s):
    """How many nodes 400 tasks take, and how long until the last has started."""
    before, began_s = launched(world), world.now
    job = world.ray.submit(ONE, count=400, duration_s=duration_s)
    await world.until(lambda: not job.pending, within_s=600)
    waited_s = world.now - began_s
    await world.until(lambda: job.finished == 400 and not live(world), within_s=2000)
    return launched(world) - before, waited_s


@scenario(FOURS, seeds=2, miscount_s=2)
async def test_a_shape_that_was_seen_to_drain_gets_fewer_nodes_next_time(world):
    assert (await flood(world, 10))[0] == 100
    nodes, waited_s = await flood(world, 10)
    assert nodes < 50 and waited_s < 90 * 1.6


@scenario(FOURS, seeds=2, miscount_s=2)
async def test_a_shape_that_has_turned_slow_gets_all_its_nodes_one_boot_later(world):
    await flood(world, 10)
    nodes, waited_s = await flood(world, 900)
    assert nodes == 100 and waited_s < 2 * 99 + 4 * SETTLE_S
    nodes, waited_s = await flood(world, 900)
    assert nodes == 100 and waited_s < 105


@scenario(FOURS, seeds=2, miscount_s=2, boot_s=20)
async def test_tasks_that_outlast_a_boot_never_wait_for_each_other(world):
    await flood(world, 60)
    assert world.view.task_ms
    assert (await flood(world, 60))[0] == 100


@scenario(FOURS, seeds=2, miscount_s=2)
async def test_a_stream_of_short_tasks_is_not_left_with_a_standing_queue(world):
    await flood(world, 10)
    for _ in range(400):
        job = world.ray.submit(ONE, count=10, duration_s=10)
        await world.sleep(1)
    assert not job.pending


@scenario(FOURS, seeds=4)
async def test_neither_miscounts_nor_a_cancelled_queue_pass_for_short_tasks(world):
    await run(world, ONE, 40)
    cancelled = world.ray.submit(ONE, count=400)
    await world.sleep(20)
    for part in (cancelled.work[:200], cancelled.work[200:]):
        world.ray.end(part)
        await world.sleep(25)
    await run(world, ONE, 400, within_s=105)
    assert not world.view.task_ms


@scenario(cluster(tiny=sized(1, 0.05), small=sized(4, 0.2), huge=sized(64, 3.2)))
async def test_at_the_same_price_for_a_cpu_small_nodes_win_but_not_tiny_ones(world):
    await run(world, ONE, 64)
    assert world.cloud.launched() == {"small": 16}


@scenario(cluster(small=sized(4, 0.2), huge=sized(64, 2.9)))
async def test_a_large_type_that_is_really_cheaper_still_wins(world):
    await run(world, ONE, 64)
    assert world.cloud.launched() == {"huge": 1}


@scenario(cluster(small=sized(4, 0.2), middle=sized(16, 0.8), huge=sized(64, 3.2)))
async def test_one_shape_is_not_put_on_small_nodes_that_it_fills_badly(world):
    await run(world, {"CPU": 3}, 20)
    assert world.cloud.launched() == {"middle": 4}


@scenario(cluster(small=sized(4, 0.2), large=sized(16, 0.8)), seeds=1)
async def test_a_queue_too_long_for_the_pace_gets_larger_nodes(world):
    await run(world, ONE, 1600)
    assert world.cloud.launched()["large"] >= 90


@scenario(cluster(cpu=kind({"CPU": 4}), gpu=kind({"CPU": 4, "GPU": 1})), miscount_s=1, boot_spread=0)
async def test_gpu_nodes_come_last_so_that_cpu_work_does_not_take_them(world):
    jobs = [world.ray.submit({"CPU": 4}, count=40), world.ray.submit({"CPU": 4, "GPU": 1}, count=10)]
    await world.until(lambda: not any(job.pending for job in jobs), within_s=140)
    assert world.cloud.launched() == {"cpu": 40, "gpu": 10}
