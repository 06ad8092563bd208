"""One autoscaler per cluster, on a real GCS."""

import asyncio

import pytest

from tests.support.ray_cluster import RayCluster
from tidegate.daemon.ray import claim as claim_module
from tidegate.daemon.ray import wire
from tidegate.daemon.ray.claim import NAMESPACE, AlreadyScaled, Claim
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.events.log import Deposed

pytestmark = pytest.mark.live


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(claim_module, "RENEW_INTERVAL_S", 0.1)
    monkeypatch.setattr(claim_module, "LOOK_INTERVAL_S", 0.05)
    monkeypatch.setattr(claim_module, "STALE_AFTER_S", 3600)


@pytest.fixture(scope="module")
def ray():
    with RayCluster() as cluster:
        yield cluster


@pytest.fixture
async def gcs(ray):
    async with Gcs(ray.address, ray.variables) as client:
        for key in (await client.call(wire.KV_KEYS, namespace=NAMESPACE)).results:
            await client.call(wire.KV_DELETE, key=key, namespace=NAMESPACE)
        yield client


async def holding(gcs, log_id):
    claim = Claim(gcs, log_id)
    await claim.take()
    return claim, asyncio.create_task(claim.run())


async def test_another_log_is_refused_until_the_owner_lets_go(gcs):
    claim, renewing = await holding(gcs, "a")
    with pytest.raises(AlreadyScaled, match=r"another tidegate daemon \(process \d+ on "):
        await Claim(gcs, "b").take()
    assert renewing.cancel()
    await claim.release()
    await Claim(gcs, "b").take()


async def test_the_same_log_takes_over_at_once_and_the_old_owner_hears_of_it(gcs):
    old, renewing = await holding(gcs, "a")
    await Claim(gcs, "a").take()
    with pytest.raises(Deposed):
        await renewing
    await old.release()
    assert len((await gcs.call(wire.KV_KEYS, namespace=NAMESPACE)).results) == 1


async def test_a_stale_mark_is_replaced_and_its_owner_stops_if_it_wakes(gcs, monkeypatch):
    monkeypatch.setattr(claim_module, "STALE_AFTER_S", 0.3)
    frozen = Claim(gcs, "a")
    await frozen.take()
    await Claim(gcs, "b").take()
    with pytest.raises(AlreadyScaled):
        await frozen.confirm()  # Before any load is reported, and so before it could launch.
    with pytest.raises(AlreadyScaled):
        await frozen.run()


async def test_the_loser_of_a_race_for_one_log_does_not_make_the_winner_exit(gcs):
    winner, loser = Claim(gcs, "a"), Claim(gcs, "a")
    await winner.take()
    await loser.take()
    await loser.release()
    with pytest.raises(Deposed):
        await winner.run()


async def test_of_daemons_that_start_together_one_wins(gcs):
    results = await asyncio.gather(*(holding(gcs, log) for log in "abcde"), return_exceptions=True)
    ((_, renewing),) = (result for result in results if not isinstance(result, AlreadyScaled))
    assert renewing.cancel()


@pytest.mark.parametrize("v2", ["0", "1"])
async def test_rays_own_autoscaler_is_refused_while_it_lives(v2, monkeypatch):
    env = {"RAY_enable_autoscaler_v2": v2, "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    with RayCluster(env, monitor=True) as ray:
        async with Gcs(ray.address, ray.variables) as gcs:
            claim = Claim(gcs, "a")
            renewing = asyncio.create_task(claim.run())
            with pytest.raises(RayProblem, match="--no-monitor") as refused:
                while True:  # It may start before we do, or after.
                    await claim.confirm()
                    await asyncio.sleep(0.05)
            assert refused.value.reason == "other_autoscaler"
            renewing.cancel()
            with pytest.raises(RayProblem, match="--no-monitor"):
                await Claim(gcs, "a").take()

            (monitor,) = ray.processes(lambda p: any(word.endswith("/monitor.py") for word in p.cmdline()))
            monitor.kill()
            monkeypatch.setattr(claim_module, "RAY_SILENT_AFTER_S", 0.5)
            await Claim(gcs, "a").take()
            monkeypatch.setattr(claim_module, "RAY_SILENT_AFTER_S", 3600)
            await Claim(gcs, "a").take()  # Its silence is waited out only once.
