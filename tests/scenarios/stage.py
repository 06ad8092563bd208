"""A scenario is a script for the simulator. Each runs over several seeds, and its log must verify."""

import os

from msgspec.structs import replace

from tidegate.daemon.history.verify import verify
from tidegate.daemon.simulation import CloudTraits, Miscount, World
from tidegate.events import Cluster, NodeType

GB = 10**9
GIB = 2**30
SETTLE_S = 12
MORE_SEEDS = int(os.environ.get("MORE_SEEDS", "1"))


def kind(resources, **settings):
    return NodeType(resources=resources, **{"max_workers": 1000, **settings})


def cluster(max_workers=1000, upscaling_speed=1.0, join_timeout_s=600, **node_types):
    return Cluster(
        name="test",
        provider="simulated",
        node_types=node_types,
        max_workers=max_workers,
        upscaling_speed=upscaling_speed,
        join_timeout_s=join_timeout_s,
    )


def edited(config, name, **changes):
    return replace(config, node_types=config.node_types | {name: replace(config.node_types[name], **changes)})


def play(world, script):
    world.run(lambda: script(world))
    verify(world.log.events)
    assert not [each for each in world.ray.killed if each.cause in ("terminated", "drained")]


def scenario(config, seeds=4, miscount_s=10, **cloud):
    """Ray miscounts every landing, one way or the other, for up to `miscount_s`."""

    def decorate(script):
        def test():
            for seed in range(seeds * MORE_SEEDS):
                world = World(
                    config, seed=seed, miscount=Miscount.up_to(miscount_s), cloud=CloudTraits(**cloud)
                )
                try:
                    play(world, script)
                except BaseException as error:
                    error.add_note(f"with seed {seed}")
                    raise

        test.__doc__ = script.__doc__
        return test

    return decorate


async def run(world, resources, count=1, within_s=600, **options):
    """Submit work, and wait until all of it runs and Ray's counts have settled."""
    job = world.ray.submit(resources, count=count, **options)
    await world.until(lambda: job.running == count, within_s=within_s)
    await world.sleep(2 * SETTLE_S)
    return job


async def idle_nodes(world, resources, count):
    """Have so many nodes bought for whole-node tasks, which then end."""
    (await run(world, resources, count)).end()
    await world.sleep(2)
    return world.ray.workers


def launched(world):
    return len(world.cloud.machines)


def live(world):
    return len(world.cloud.live)
