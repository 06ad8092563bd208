"""The watcher and the drainer, on real raylets."""

import asyncio
from contextlib import aclosing

import pytest
from msgspec.structs import replace

from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.daemon.ray import wire
from tidegate.daemon.ray.claim import NAMESPACE, Claim
from tidegate.daemon.ray.drainer import Drainer
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.daemon.ray.watcher import LoadWatcher
from tidegate.events import Bundles, Raylet

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def ray():
    with RayCluster({"RAY_enable_autoscaler_v2": "0"}) as cluster:
        yield cluster


@pytest.fixture
async def gcs(ray):
    async with Gcs(ray.address, ray.variables) as client:
        yield client


@pytest.fixture
async def news(gcs):
    async with aclosing(LoadWatcher(gcs).watch()) as stream:
        yield stream


async def until(news, condition):
    async with asyncio.timeout(60):
        async for item in news:
            if not isinstance(item, RayProblem) and (found := condition(item[0])):
                return found
    raise AssertionError("the watcher ended")


def raylet_of(node):
    return Raylet(id=node.id[:12], ray_node_id=node.id, total={})


def status_of(ray, node):
    return next(each.status for each in ray.nodes(dead=True) if each.id == node.id)


async def test_real_demand_of_every_kind_is_read(ray, news):
    with ray.driver() as driver:
        driver.run("""
            wanted = {"zone": "in(b,a)", "disk": "!hdd"}
            ref = hold.options(num_gpus=0.5, label_selector=wanted,
                               fallback_strategy=[{"label_selector": {"zone": "c"}}]).remote()
        """)
        selectors = {"disk": "!hdd", "zone": "in(a,b)"}, {"zone": "c"}
        task = Bundles(resources={"CPU": 1, "GPU": 0.5}, selectors=selectors)
        assert await until(news, lambda report: report.pending) == (task,)

        driver.run("""
            selectors = [{"a": "b"}] * 2
            group = ray.util.placement_group([{"CPU": 9}] * 2, "SPREAD", bundle_label_selector=selectors)
        """)
        (gang,) = await until(news, lambda report: report.gangs)
        assert (gang.id, gang.strategy) == (driver.eval("group.id.hex()"), "SPREAD")
        assert gang.bundles == (Bundles(resources={"CPU": 9}, count=2, selectors=({"a": "b"},)),)

        driver.run("import ray.autoscaler.sdk; ray.autoscaler.sdk.request_resources(num_cpus=3)")
        assert await until(news, lambda report: report.requested) == (Bundles(resources={"CPU": 1}, count=3),)
    await until(news, lambda report: report.gangs_left)


async def test_a_driver_keeps_its_own_raylet_and_no_other_on_that_address(ray, gcs, news):
    hosting = ray.add_node(ip="127.0.0.2")
    drainer = Drainer(gcs)
    with ray.driver(_node_ip_address="127.0.0.2"):
        other = ray.add_node(ip="127.0.0.2")
        await until(news, lambda report: any(u.driver and u.raylet == hosting.id[:12] for u in report.usage))
        drains = [drainer.drain(raylet_of(node), close=False, deadline_s=0) for node in (hosting, other)]
        assert await asyncio.gather(*drains) == ["driver", "accepted"]
        assert await drainer.drain(raylet_of(hosting), close=True, deadline_s=120) == "driver"
        assert await until(news, lambda report: report.left) == (other.id[:12],)
    await until(news, lambda report: any(not u.driver and u.raylet == hosting.id[:12] for u in report.usage))
    assert await drainer.drain(raylet_of(hosting), close=False, deadline_s=0) == "accepted"
    assert await drainer.drain(raylet_of(other), close=False, deadline_s=0) == "accepted"


async def test_a_busy_node_is_not_removed_even_once_it_is_closed(ray, gcs, news):
    tasks, actor, bundle = (ray.add_node({"CPU": 1, name: 1}) for name in ("tasks", "actor", "group"))
    drain = Drainer(gcs).drain
    with ray.driver() as driver:
        driver.run("""
            ref = hold.options(resources={"tasks": 1}).remote()
            holder = Holder.options(resources={"actor": 1}).remote()
            group = ray.util.placement_group([{"group": 1}])
            ray.get([holder.node.remote(), group.ready()])
        """)
        wait_for(driver.running)
        hosts = await until(news, lambda report: [usage.raylet for usage in report.usage if usage.actors])
        assert hosts == [actor.id[:12]]
        for node in tasks, actor, bundle:
            assert await drain(raylet_of(node), close=False, deadline_s=0) == "busy"
        for node in tasks, actor:
            assert await drain(raylet_of(node), close=True, deadline_s=120) == "accepted"

        wait_for(lambda: status_of(ray, tasks) == status_of(ray, actor) == "DRAINING")
        assert await drain(raylet_of(tasks), close=False, deadline_s=0) == "busy"
        driver.release()
        assert driver.eval("ray.get(ref)") == tasks.id
        wait_for(lambda: status_of(ray, tasks) == "DEAD")


async def test_a_raylet_that_this_cluster_never_had_is_not_given_up(ray, gcs):
    stranger = replace(raylet_of(ray.add_node()), ray_node_id="ab" * 28)
    assert await Drainer(gcs).drain(stranger, close=False, deadline_s=0) == "no_answer"


async def test_a_lost_head_is_told_once_and_its_replacement_is_claimed_and_read_in_full():
    with RayCluster() as ray:
        async with Gcs(ray.address, ray.variables) as gcs:
            watcher = LoadWatcher(gcs, Claim(gcs, "log"))
            async with aclosing(watcher.watch()) as news:
                (first,) = await anext(news)
                watcher.resend()
                assert await until(news, lambda report: report.session) == first.session
                ray.stop_head()
                assert (await anext(news)).reason == "unreachable"
                assert await Drainer(gcs).drain(first.joined[0], close=False, deadline_s=0) == "no_answer"
                ray.restart_head()
                (second,) = await anext(news)
            assert second.full and second.session not in ("", first.session)
            assert (await gcs.call(wire.KV_KEYS, namespace=NAMESPACE)).results
