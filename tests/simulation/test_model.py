"""The model itself, with no daemon: it must behave as Ray and a cloud do, or nothing built on it counts."""

import asyncio

import pytest

from tests.scenarios.stage import cluster, kind
from tidegate.daemon.simulation import CloudTraits, Faults, Miscount, World
from tidegate.events import Attempt, DaemonStarted, SetupRequested
from tidegate.events.log import Deposed, LogGap
from tidegate.providers.base import ProviderError

CLUSTER = cluster(small=kind({"CPU": 4}, price_per_hour=3.6, idle_timeout_s=30))


def alone(script):
    def test():
        world = World(CLUSTER, cloud=CloudTraits(starts_ray=True, keeps_stopped=True, zones=("a", "b")))
        world.run(lambda: script(world), daemon=False)

    return test


@alone
async def test_a_fraction_must_fit_one_gpu_and_cpu_work_avoids_gpu_nodes(world):
    world.ray.join({"CPU": 8, "GPU": 2})
    plain = world.ray.join({"CPU": 4})
    assert world.ray.submit({"GPU": 0.6}, count=3).running == 2
    assert world.ray.submit({"CPU": 1}, count=4).nodes == [plain]
    assert world.ray.submit({"CPU": 1}).running == 1


@alone
async def test_work_is_spread_and_follows_its_labels(world):
    nodes = [world.ray.join({"CPU": 4}, {"disk": disk}) for disk in ("ssd", "hdd", "hdd")]
    world.ray.submit({"CPU": 1}, count=6)
    assert [len(node.work) for node in nodes] == [2, 2, 2]
    job = world.ray.submit({"CPU": 1}, count=3, selectors=[{"disk": "ssd"}])
    assert (job.nodes, job.pending) == (nodes[:1], 1)


@alone
async def test_a_group_is_placed_whole_and_a_lost_bundle_waits_again(world):
    first = world.ray.join({"CPU": 4})
    job = world.ray.submit_gang([{"CPU": 1}] * 2, "STRICT_SPREAD")
    assert (job.running, first.idle) == (0, True)
    world.ray.join({"CPU": 4})
    assert (job.running, world.ray.gcs.gangs) == (2, {})
    world.ray.kill(first)
    [gang] = world.ray.gcs.gangs.values()
    assert (job.running, [each.count for each in gang.bundles]) == (1, [1])


@alone
async def test_drains_are_answered_as_ray_answers_them(world):
    ray = world.ray
    holder, driven, dead = (ray.join({"CPU": 1}) for _ in range(3))
    held = ray.hold(holder, "object")
    ray.hold(driven, "driver")
    ray.kill(dead)
    answers = [ray.drain(node.id, close=False) for node in (holder, driven, dead)]
    assert answers == ["busy", "accepted", "no_answer"]
    assert [(each.kind, each.cause) for each in ray.killed] == [("driver", "drained")]
    assert ray.drain(holder.id, close=True) == "accepted"
    assert (ray.submit({"CPU": 1}).pending, holder.alive) == (1, True)
    held.end()
    assert not holder.alive


@pytest.mark.parametrize(("seconds", "signs"), [(0, {0}), (10, {-1, 0, 1})])
def test_the_reports_err_both_ways_and_come_right(seconds, signs):
    world = World(CLUSTER, miscount=Miscount.up_to(seconds))
    gcs, errors = world.ray.gcs, []

    async def script():
        world.ray.submit({"CPU": 1}, count=48)
        for second in range(140):
            if second % 10 == 0 and second < 120:
                world.ray.join({"CPU": 4})
            await world.sleep(1)
            used = sum(usage.used.get("CPU", 0) for usage in gcs.usage.values())
            errors.append(used + sum(each.count for each in gcs.pending.values()) - 48)

    world.run(script, daemon=False)
    assert {(error > 0) - (error < 0) for error in errors} == signs
    assert errors[-10:] == [0] * 10


@alone
async def test_the_cloud_repeats_a_token_within_a_zone_and_sells_only_its_stock(world):
    def launch(zone, token="t", **more):
        return world.cloud.launch(Attempt(id=token, node_type="small", nodes=("m", "n"), zone=zone, **more))

    world.cloud.stock["small", "a"] = 1
    [first] = await launch("a")
    assert await launch("a") == [first]
    with pytest.raises(ProviderError, match="InsufficientInstanceCapacity"):
        await launch("a", "other")
    await world.sleep(100)
    await world.cloud.terminate([first])
    assert world.cloud.bill() == pytest.approx(0.1)
    again = await launch("b", reuse=tuple(await world.cloud.reusable("small")))
    assert [each.id == first.id for each in again] == [True, False]
    assert world.cloud.per_node() == {"m": 2, "n": 1}


@alone
async def test_the_log_fences_redelivers_and_tells_of_a_lost_tail(world):
    log, order = world.log, SetupRequested(epoch="e", decided_at=0, node="n")
    fence = await log.append_fenced(order, 0)
    with pytest.raises(Deposed):
        await log.append_fenced(order, 0)
    deliveries, batches = log.deliveries(), log.follow(0)
    await anext(deliveries)
    again = await anext(deliveries)
    assert (again.order.seq, world.now) == (fence, 30)
    await again.ack()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(deliveries), 1000)
    await anext(batches)
    world.lose_tail(1)
    with pytest.raises(LogGap):
        await anext(batches)


def test_a_seed_repeats_a_run_with_all_its_faults():
    def events(seed):
        faults = Faults(
            crash=0.01, slow_log=0.05, duplicate=0.2, late=0.1, lost_reply=0.2, hang=0.05, stuck=0.1
        )
        world = World(CLUSTER, seed=seed, faults=faults)

        async def script():
            world.start_worker()
            world.ray.submit({"CPU": 1}, count=60, duration_s=100)
            await world.sleep(1500)

        world.run(script)
        assert world.crashes and len(world.events(DaemonStarted)) > 1
        return world.log.events

    assert events(1) == events(1) != events(2)
