"""What the workers rely on from every provider. Each adapter's tests subclass `ProviderContract`."""

import asyncio
import secrets

from tidegate.events import Attempt

PATIENCE_S = 60


class Steps:
    """A `Progress` that remembers what it is told."""

    def __init__(self):
        self.steps = []
        self.started = False

    async def step_finished(self, step):
        self.steps.append(step)

    async def starting_ray(self):
        self.started = True


async def attempt_for(provider, node_type, count=1):
    """The attempt that a cloud worker would store."""
    name = f"t{secrets.token_hex(4)}"
    return Attempt(
        id=name,
        node_type=node_type,
        nodes=tuple(f"{name}-{number}" for number in range(count)),
        zone=provider.zones(node_type)[0],
        reuse=tuple(await provider.reusable(node_type))[:count],
    )


async def eventually(condition):
    """The first true result of an async function."""
    async with asyncio.timeout(PATIENCE_S):
        while not (result := await condition()):
            await asyncio.sleep(0.05)
    return result


def ids(instances):
    return sorted(instance.id for instance in instances)


async def live(provider):
    return [each for each in await provider.instances() if each.state in ("pending", "running")]


async def until_live(provider, instances):
    """Wait until exactly these are listed as live."""

    async def agrees():
        return ids(await live(provider)) == ids(instances)

    await eventually(agrees)


class ProviderContract:
    """Subclasses give the fixture `connect`: a new provider for the same cluster at each call."""

    node_type = "small"
    """A type of which three nodes can be had."""

    async def bring_up(self, provider, node, instance):
        """Whatever else it takes for a launched instance to be listed."""

    async def launch(self, provider, count):
        attempt = await attempt_for(provider, self.node_type, count)
        instances = await provider.launch(attempt)
        assert len(set(ids(instances))) == len(instances) == count
        for node, instance in zip(attempt.nodes, instances, strict=True):
            await self.bring_up(provider, instance.node or node, instance)
        return attempt, instances

    async def test_a_new_cluster_has_no_workers(self, connect):
        assert await live(connect()) == []

    async def test_a_launch_says_what_it_made(self, connect):
        attempt, instances = await self.launch(connect(), 2)
        for instance in instances:
            assert (instance.node_type, instance.attempt) == (self.node_type, attempt.id)
            assert instance.state in ("pending", "running")
            assert instance.node in ("", *attempt.nodes)
            assert instance.failure is None

    async def test_a_restarted_daemon_finds_the_instances_and_their_attempt(self, connect):
        attempt, instances = await self.launch(connect(), 2)
        restarted = connect()
        await until_live(restarted, instances)
        assert {(each.node_type, each.attempt) for each in await live(restarted)} == {
            (self.node_type, attempt.id)
        }

    async def test_the_same_attempt_again_makes_nothing_new(self, connect):
        provider = connect()
        attempt, instances = await self.launch(provider, 2)
        assert ids(await provider.launch(attempt)) == ids(instances)
        assert ids(await connect().launch(attempt)) == ids(instances)
        await until_live(provider, instances)

    async def test_another_attempt_makes_other_instances(self, connect):
        provider = connect()
        _, first = await self.launch(provider, 1)
        _, second = await self.launch(provider, 2)
        assert not set(ids(first)) & set(ids(second))
        await until_live(provider, [*first, *second])

    async def test_terminating_takes_only_the_named_instances(self, connect):
        _, (first, second, third) = await self.launch(connect(), 3)
        restarted = connect()
        await restarted.terminate([first, third])
        await until_live(restarted, [second])

    async def test_terminating_what_is_gone_is_no_error_and_blocks_no_other(self, connect):
        provider = connect()
        _, (first, second) = await self.launch(provider, 2)
        await provider.terminate([first])
        await until_live(provider, [second])
        await provider.terminate([first, second])
        await until_live(provider, [])

    async def test_terminating_nothing_takes_nothing(self, connect):
        provider = connect()
        _, instances = await self.launch(provider, 1)
        await provider.terminate([])
        await until_live(provider, instances)

    async def test_a_live_instance_is_not_offered_for_reuse(self, connect):
        provider = connect()
        _, instances = await self.launch(provider, 2)
        await until_live(provider, instances)
        assert not set(await connect().reusable(self.node_type)) & set(ids(instances))

    async def test_room_that_was_given_back_can_be_had_again(self, connect):
        provider = connect()
        _, old = await self.launch(provider, 3)
        await provider.terminate(old)
        await until_live(provider, [])
        attempt, new = await self.launch(provider, 3)
        await until_live(provider, new)
        assert {each.attempt for each in await live(provider)} == {attempt.id}

    async def test_periodic_care_disturbs_nothing(self, connect):
        provider = connect()
        _, instances = await self.launch(provider, 1)
        await provider.maintain(instances)
        assert await provider.interruptions() == {}
        assert all(price > 0 for price in (await provider.prices()).values())
        await until_live(provider, instances)
