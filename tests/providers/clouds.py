"""What both clouds promise beyond the contract: idempotence under faults, tags, and reuse."""

import asyncio
from functools import partial

import pytest
from msgspec.structs import replace

from tests.providers.contract import ProviderContract, Steps, attempt_for, eventually, ids, live
from tidegate.events import Failure, Instance
from tidegate.providers import create_provider
from tidegate.providers.base import ProviderError, Site
from tidegate.providers.spec import Auth, ClusterSpec, WorkerSpec


def provider_for(cloud, state_dir, configs, *, name="demo", auth=None, worker=None, **settings):
    workers = {
        node_type: WorkerSpec(node_config=config, **{"launch_hash": "hash1", **(worker or {})})
        for node_type, config in configs.items()
    }
    spec = ClusterSpec(
        name=name,
        provider=cloud.provider | settings,
        workers=workers,
        head_type="head",
        auth=Auth(**auth or {}),
    )
    return create_provider(spec, Site(state_dir, "127.0.0.1:6379", "127.0.0.1"))


async def launch(provider, node_type="small", count=1):
    return await provider.launch(await attempt_for(provider, node_type, count))


async def refusal(call):
    with pytest.raises(ProviderError) as caught:
        await call
    return caught.value.kind, caught.value.code


async def serving(cloud, provider, count=1, node_type="small"):
    instances = await launch(provider, node_type, count)
    for instance in instances:
        cloud.retag(instance.id, "ray-node-status", "up-to-date")
    return instances


async def cached(cloud, provider, count=1):
    instances = await serving(cloud, provider, count)
    await provider.terminate(instances)
    assert cloud.stopped() == ids(instances)
    return ids(instances)


class CloudContract(ProviderContract):
    """Subclasses give their cloud's names for a few things, and their modules the fixture `cloud`."""

    LAUNCH = LIST = START = DELETE = ""
    THROTTLED = CANNOT_START = ""
    OTHER_MACHINE = ""

    @pytest.fixture
    def caching(self, connect):
        return partial(connect, cache_stopped_nodes=True)

    async def test_a_lost_reply_and_a_crash_launch_nothing_twice(self, cloud, connect):
        attempt = await attempt_for(connect(), "small", 3)
        cloud.lose_reply(self.LAUNCH)
        assert (await refusal(connect().launch(attempt)))[0] == "unknown"
        assert ids(await connect().launch(attempt)) == cloud.live()
        assert len(cloud.live()) == 3

    @pytest.mark.parametrize("edit", ["machine", "type removed"])
    async def test_nor_does_an_edit_of_the_file_in_between(self, cloud, connect, edit):
        attempt = await attempt_for(connect(), "small", 2)
        cloud.lose_reply(self.LAUNCH)
        await refusal(connect().launch(attempt))
        name = "small" if edit == "machine" else "other"
        edited = connect(types={name: cloud.node_config(self.OTHER_MACHINE)})
        assert ids(await edited.launch(attempt)) == cloud.live()
        assert len(cloud.live()) == 2

    async def test_a_repeat_does_not_replace_what_has_ended_since(self, cloud, connect):
        provider = connect()
        attempt = await attempt_for(provider, "small", 2)
        first, second = await provider.launch(attempt)
        await provider.terminate([first])
        assert ids(await connect().launch(attempt)) == cloud.live() == [second.id]

    async def test_an_empty_node_config_is_refused_as_a_bad_configuration(self, connect):
        provider = connect(types={"small": {}})
        assert await provider.resources() == {}
        assert (await refusal(launch(provider)))[0] == "bad_config"

    async def test_each_call_is_tried_once(self, cloud, connect):
        cloud.fail(self.LAUNCH, self.THROTTLED, times=5)
        assert await refusal(launch(connect())) == ("throttled", self.THROTTLED)
        assert cloud.calls[self.LAUNCH] == 1

    async def test_f20_a_listing_is_whole_or_fails(self, cloud, connect):
        provider = connect()
        await launch(provider, count=12)
        cloud.page_size = 5
        assert ids(await provider.instances()) == cloud.live()
        cloud.allow(self.LIST, times=2)
        cloud.fail(self.LIST, self.THROTTLED)
        assert await refusal(provider.instances()) == ("throttled", self.THROTTLED)

    async def test_a_long_listing_is_made_less_often(self, connect):
        provider = connect()
        provider.page_size = 5
        await launch(provider, count=11)
        await provider.instances()
        assert provider.listing_interval_s == 45

    async def test_f22_a_call_that_hangs_holds_up_no_other(self, cloud, connect):
        provider = connect()
        first, second = await launch(provider, count=2)
        hold = cloud.hold(self.DELETE, after=False)
        hanging = asyncio.create_task(provider.terminate([first]))
        await asyncio.to_thread(hold.reached.wait)
        await provider.terminate([second])
        assert ids([first, *await launch(provider)]) == cloud.live()
        hold.release()
        await hanging

    async def test_f29_one_that_never_existed_blocks_no_other(self, cloud, connect):
        provider = connect()
        instances = await launch(provider, count=2)
        await provider.terminate([Instance(id="i-00000000000000000", node_type="small"), *instances])
        assert cloud.live() == []

    @pytest.mark.parametrize(
        "tag", [("ray-node-type", "head"), ("ray-node-type", "unmanaged"), ("ray-cluster-name", "other")]
    )
    async def test_only_this_clusters_workers_are_listed_or_terminated(self, cloud, connect, tag):
        provider = connect()
        theirs, ours = await launch(provider, count=2)
        cloud.retag(theirs.id, *tag)
        assert ids(await provider.instances()) == [ours.id]
        await provider.terminate([theirs, ours])
        assert cloud.live() == [theirs.id]

    async def test_set_up_runs_over_ssh_and_leaves_rays_status_tag(self, cloud, connect, sshd):
        report = "echo $RAY_CLOUD_INSTANCE_ID $RAY_CLOUD_INSTANCE_TYPE_NAME > started"
        config = cloud.node_config(self.OTHER_MACHINE)
        provider = connect(config, auth=sshd.auth, worker={"start_commands": (report,)})
        (instance,) = await launch(provider)
        assert cloud.tags(instance.id)["ray-node-status"] == "uninitialized"
        await provider.set_up("n1", replace(instance, address=""), Steps())
        started = (sshd.home(instance.address) / "started").read_text()
        assert started.split() == [instance.id, self.OTHER_MACHINE]
        assert cloud.tags(instance.id)["ray-node-status"] == "up-to-date"

    async def test_a_machine_whose_set_up_failed_is_not_kept(self, cloud, caching, sshd):
        provider = caching(auth=sshd.auth, worker={"setup_commands": ("exit 3",)})
        (instance,) = await serving(cloud, provider)
        assert (await refusal(provider.set_up("n1", instance, Steps())))[0] == "setup"
        assert cloud.tags(instance.id)["ray-node-status"] == "update-failed"
        await provider.terminate([instance])
        assert cloud.live() == cloud.stopped() == []

    @pytest.mark.parametrize(
        "why", ["no caching", "spot", "not set up", "failed", "outdated", "type removed"]
    )
    async def test_what_would_never_be_reused_is_not_kept(self, cloud, connect, caching, why):
        node_type = "spot" if why == "spot" else "small"
        (instance,) = await serving(cloud, caching(), node_type=node_type)
        if why == "not set up":
            cloud.retag(instance.id, "ray-node-status", "uninitialized")
        provider = {
            "no caching": connect(),
            "outdated": caching(worker={"launch_hash": "hash2"}),
            "type removed": caching(types={"other": cloud.node_config()}),
        }.get(why, caching())
        await provider.terminate(
            [replace(instance, failure=Failure(kind="setup") if why == "failed" else None)]
        )
        assert cloud.live() == cloud.stopped() == []

    async def test_a_stopped_machine_is_listed_so_and_restarted_before_a_new_one_is_made(
        self, cloud, caching
    ):
        provider = caching()
        old = await cached(cloud, provider)
        assert [(each.state, each.failure) for each in await provider.instances()] == [("stopped", None)]
        assert not await provider.reusable("spot")
        attempt = await attempt_for(provider, "small", 2)
        reused, new = await provider.launch(attempt)
        assert [reused.id] == old
        assert cloud.live() == ids([reused, new])
        assert {each.attempt for each in [reused, *await live(provider)]} == {attempt.id}

    async def test_stopping_twice_keeps_it(self, cloud, caching):
        provider = caching()
        old = await cached(cloud, provider)
        await provider.terminate(await provider.instances())
        assert cloud.stopped() == old

    @pytest.mark.parametrize("lost", ["START", "LAUNCH"])
    async def test_a_lost_reply_while_reusing_makes_nothing_twice(self, cloud, caching, lost):
        old = await cached(cloud, caching(), 2)
        attempt = await attempt_for(caching(), "small", 3)
        cloud.lose_reply(getattr(self, lost))
        assert (await refusal(caching().launch(attempt)))[0] == "unknown"
        instances = await caching().launch(attempt)
        assert ids(instances) == cloud.live()
        assert (ids(instances[:2]), len(instances)) == (old, 3)

    async def test_f23_one_that_is_still_stopping_is_waited_for(self, cloud, caching):
        provider = caching()
        (old,) = await cached(cloud, provider)
        cloud.stop(old, finished=False)
        attempt = await attempt_for(provider, "small", 2)
        launching = asyncio.create_task(provider.launch(attempt))
        await eventually(lambda: live(provider))
        assert not cloud.calls[self.START]
        cloud.stop(old)
        assert ids(await launching) == cloud.live()
        assert old in cloud.live() and len(cloud.live()) == 2

    async def test_one_that_will_not_start_gives_way_to_a_new_one(self, cloud, caching):
        provider = caching()
        old = await cached(cloud, provider)
        cloud.fail(self.START, self.CANNOT_START)
        assert ids(await launch(provider)) == cloud.live() != old
        assert len(cloud.live()) == 1
        assert not await provider.reusable("small")

    async def test_stopped_machines_that_an_edit_outdated_are_deleted_unless_ray_made_them(
        self, cloud, caching
    ):
        ours, rays = await cached(cloud, caching(), 2)
        cloud.retag(rays, "tidegate-attempt", "")
        for provider, kept in [(caching(), [ours, rays]), (caching(worker={"launch_hash": "hash2"}), [rays])]:
            await provider.instances()
            await provider.maintain([])
            assert cloud.stopped() == kept
        assert not await provider.reusable("small")
