"""The reports of over-provisioning that this project answers. Counts are over the whole run."""

from tests.scenarios.stage import (
    GB,
    GIB,
    SETTLE_S,
    cluster,
    idle_nodes,
    kind,
    launched,
    live,
    run,
    scenario,
)
from tidegate.events import LaunchRequested, LoadReported

FOUR = kind({"CPU": 4})
SIXTY = kind({"CPU": 60})
R6A = {
    f"r6a.{size}": kind({"CPU": cpus, "memory": int(cpus * 8 * GIB * 0.7)}, price_per_hour=0.0567 * cpus)
    for size, cpus in {
        "large": 2,
        "xlarge": 4,
        "2xlarge": 8,
        "4xlarge": 16,
        "8xlarge": 32,
        "32xlarge": 128,
    }.items()
}


@scenario(cluster(big=kind({"CPU": 16, "memory": 120 * GB})), seeds=30)
async def test_48_tasks_bound_by_memory_take_12_nodes(world):
    await run(world, {"CPU": 1, "memory": 30 * GB}, 48)
    assert launched(world) == 12


@scenario(cluster(gpu=kind({"CPU": 32, "GPU": 1})), seeds=30)
async def test_24_whole_node_tasks_take_24_nodes(world):
    await run(world, {"CPU": 32, "GPU": 1}, 24)
    assert launched(world) == 24


@scenario(cluster(small=kind({"CPU": 4}, min_workers=6)), seeds=30)
async def test_tasks_that_land_at_once_and_still_show_as_pending_take_none(world):
    await world.until(lambda: len(world.ray.workers) == 6, within_s=200)
    await world.sleep(world.random.uniform(0, 20))
    await run(world, {"CPU": 4}, 5)
    assert launched(world) == 6


@scenario(cluster(**R6A), seeds=30)
async def test_one_task_takes_one_node_of_the_smallest_type_that_fits(world):
    await run(world, {"CPU": 4, "memory": 35 * GIB})
    assert world.cloud.launched() == {"r6a.2xlarge": 1}


@scenario(cluster(sixty=SIXTY), seeds=9)
async def test_1000_ten_minute_tasks_take_100_nodes(world):
    job = world.ray.submit({"CPU": 6}, count=1000, duration_s=600)
    await world.until(lambda: job.finished == 1000 and not live(world), within_s=2000)
    assert launched(world) == 100


async def launched_in_time(world, count):
    """The settling time runs from now or, while Ray shows tasks landing that may be these, from the last."""
    start, asked_s = world.log.events[0].at, world.now
    await world.until(lambda: launched(world) >= count, within_s=200)
    launch = world.events(LaunchRequested)[-1]
    landings = [
        (report.at - start).total_seconds()
        for report in world.events(LoadReported)
        if report.seq < launch.seq and (report.pending or any(usage.used for usage in report.usage))
    ]
    assert (launch.at - start).total_seconds() <= max(asked_s, *landings) + SETTLE_S + 0.1


async def one_of_100_nodes_sticks(world):
    world.cloud.stick(1)
    job = world.ray.submit({"CPU": 6}, count=1000, duration_s=600)
    await world.until(lambda: launched(world) == 100, within_s=200)
    return job


@scenario(cluster(sixty=SIXTY, join_timeout_s=300), seeds=4)
async def test_a_stuck_node_strands_nobody_and_is_replaced_at_its_deadline(world):
    job = await one_of_100_nodes_sticks(world)
    await world.until(lambda: job.running == 990, within_s=200)
    await world.sleep(SETTLE_S + world.random.uniform(0, 20))
    more = world.ray.submit({"CPU": 6}, count=10, duration_s=600)
    await world.until(lambda: launched(world) == 101, within_s=SETTLE_S)
    await world.until(lambda: job.running + more.running == 1010, within_s=400)
    assert 300 <= world.cloud.machines[0].ended_s <= 305
    assert launched(world) == 102


@scenario(cluster(sixty=SIXTY, join_timeout_s=300), seeds=4)
async def test_the_same_with_the_new_tasks_arriving_amid_the_landings(world):
    job = await one_of_100_nodes_sticks(world)
    await world.sleep(world.random.uniform(0, 80))
    more = world.ray.submit({"CPU": 6}, count=10, duration_s=600)
    await launched_in_time(world, 101)
    await world.until(lambda: job.running + more.running == 1010, within_s=400)
    assert launched(world) == 102


@scenario(cluster(four=FOUR), seeds=30, boot_s=30, boot_spread=0.3)
async def test_new_demand_that_arrives_while_tasks_land_is_served_once_they_settle(world):
    job = world.ray.submit({"CPU": 1}, count=20)
    await world.until(lambda: job.running >= 8, within_s=100)
    await world.sleep(world.random.uniform(0, 5))
    more = world.ray.submit({"CPU": 1}, count=8)
    await launched_in_time(world, 7)
    await world.until(lambda: job.running + more.running == 28, within_s=100)
    await world.sleep(60)
    assert launched(world) == 7


@scenario(cluster(whole=kind({"CPU": 8})), seeds=30)
async def test_f01_actors_that_have_just_landed_are_not_counted_again(world):
    await run(world, {"CPU": 8}, 16, actor=True)
    assert launched(world) == 16


@scenario(cluster(cpu=kind({"CPU": 8, "memory": 32 * GIB}), gpu=kind({"CPU": 8, "GPU": 1})), seeds=20)
async def test_several_shapes_at_once_take_what_they_need(world):
    shapes = [
        ({"CPU": 8, "GPU": 1}, 3),
        ({"CPU": 2, "memory": 8 * GIB}, 16),
        ({"CPU": 1, "memory": 4 * GIB}, 24),
    ]
    jobs = [world.ray.submit(resources, count=count) for resources, count in shapes]
    await world.until(lambda: not any(job.pending for job in jobs), within_s=600)
    await world.sleep(60)
    assert world.cloud.launched() == {"gpu": 3, "cpu": 7}


@scenario(cluster(gpu=kind({"CPU": 4, "GPU": 1})))
async def test_cpu_work_scales_when_every_type_has_a_gpu(world):
    await run(world, {"CPU": 1}, 12)
    assert launched(world) == 3


@scenario(cluster(gpu=kind({"CPU": 4, "GPU": 1}, price_per_hour=0.1), cpu=kind({"CPU": 4}, price_per_hour=1)))
async def test_cpu_work_buys_no_gpu_while_a_cpu_type_is_below_its_maximum(world):
    await run(world, {"CPU": 1}, 40)
    assert world.cloud.launched() == {"cpu": 10}


@scenario(cluster(plain=kind({"CPU": 4}, idle_timeout_s=60)))
async def test_an_undeclared_gpu_does_not_stop_the_second_job(world):
    world.cloud.real_resources["plain"] = {"CPU": 4, "GPU": 1}
    for total in (3, 6):
        (await run(world, {"CPU": 1}, 12)).end()
        await world.until(lambda: not live(world), within_s=70)
        assert launched(world) == total


@scenario(cluster(boastful=kind({"CPU": 8}, idle_timeout_s=60)))
async def test_a_type_that_offers_less_than_it_declares_is_not_bought_for_ever(world):
    world.cloud.real_resources["boastful"] = {"CPU": 4}
    world.ray.submit({"CPU": 8})
    await world.sleep(3600)
    assert (launched(world), live(world)) == (1, 0)
    assert [entry.reason for entry in world.view.waiting] == ["no_type_fits"]


def launch_times(world):
    start = world.log.events[0].at
    return [(each.at - start).total_seconds() for each in world.events(LaunchRequested) for _ in each.nodes]


@scenario(cluster(four=FOUR), boot_s=10, boot_spread=0, miscount_s=0)
async def test_f06_launches_are_paced_by_the_nodes_that_run(world):
    await run(world, {"CPU": 4}, 40)
    times = launch_times(world)
    windows = [
        sum(times[0] + start - 0.1 <= at < times[0] + start + 4.9 for at in times) for start in (0, 5, 10)
    ]
    assert windows == [5, 5, 5]
    assert len(times) == 40
    assert times[-1] - times[0] < 31  # At five for each window it would take 35 s.


@scenario(cluster(four=FOUR, upscaling_speed=None))
async def test_f06_infinite_speed_launches_all_at_once(world):
    await run(world, {"CPU": 4}, 40)
    times = launch_times(world)
    assert len(times) == 40
    assert times[-1] - times[0] < 0.1


@scenario(cluster(whole=kind({"CPU": 15}), upscaling_speed=None), seeds=1)
async def test_f08_a_thousand_nodes_are_planned_in_one_decision(world):
    await run(world, {"CPU": 15}, 1000)
    assert launched(world) == 1000
    assert len({each.decided_at for each in world.events(LaunchRequested)}) == 1


@scenario(cluster(four=FOUR, upscaling_speed=None), boot_s=200)
async def test_f09_nodes_that_a_finished_burst_no_longer_needs_are_cancelled(world):
    await idle_nodes(world, {"CPU": 4}, 10)
    world.ray.submit({"CPU": 4}, count=10, duration_s=40)
    burst = world.ray.submit({"CPU": 4}, count=40, duration_s=1)
    await world.until(lambda: launched(world) == 50, within_s=40)
    await world.until(lambda: burst.finished == 40, within_s=60)
    await world.until(lambda: live(world) == 10, within_s=10 + 2 * SETTLE_S)
    assert not any(machine.told_to_start for machine in world.cloud.machines[10:])


@scenario(cluster(four=FOUR), miscount_s=2)
async def test_a_few_long_tasks_after_many_short_ones_of_their_shape_get_their_nodes(world):
    await idle_nodes(world, {"CPU": 4}, 4)
    short = world.ray.submit({"CPU": 4}, count=200, duration_s=0.5)
    await world.until(lambda: short.finished == 200, within_s=300)
    await world.sleep(20)
    await run(world, {"CPU": 4}, live(world) + 3, within_s=150)
