"""Simulated histories to read."""

from functools import cache

from tidegate.daemon.simulation import CloudTraits, World
from tidegate.events import Cluster, NodeType
from tidegate.events.export import save

GIB = 2**30
IN_STEP = CloudTraits(starts_ray=True, boot_spread=0)
"""Nodes that move together take few decisions, so that thousands are quick to simulate."""
HOSTILE = """a.b *> "c' $x [red]</script><script>alert(1)</script><!--\x1b[2J\u202e"""


def node_type(cpus, price=None, most=100, resources=None, **settings):
    settings.setdefault("idle_timeout_s", 60)
    resources = {"CPU": cpus, **(resources or {})}
    return NodeType(resources=resources, price_per_hour=price, max_workers=most, **settings)


def cluster(node_types, name="test", max_workers=100, **settings):
    return Cluster(name=name, provider="aws", node_types=node_types, max_workers=max_workers, **settings)


@cache
def burst():
    """Three nodes are bought for twelve tasks, work for five minutes and are removed."""
    world = World(cluster({"small": node_type(4, 0.2), "large": node_type(16, 1.0)}))

    async def script():
        await world.sleep(10)
        world.ray.submit({"CPU": 1}, count=12, duration_s=300)
        await world.sleep(700)

    world.run(script)
    return tuple(world.log.events)


@cache
def afternoon():
    """Three hours of mixed work, with a stock-out, a node that never boots and a preemption."""
    node_types = {
        "cpu-spot": node_type(16, 0.27, 14, {"memory": 64 * GIB}, spot=True, idle_timeout_s=300),
        "cpu": node_type(16, 0.77, 20, {"memory": 64 * GIB}, idle_timeout_s=300),
        "gpu": node_type(8, 1.21, 6, {"GPU": 1, "memory": 32 * GIB}, idle_timeout_s=300),
    }
    world = World(cluster(node_types, "research", join_timeout_s=600), cloud=CloudTraits(boot_s=150))

    async def tasks(count, minutes, resources, over_s=120):
        for _ in range(count):
            world.ray.submit(resources, duration_s=60 * minutes * world.random.uniform(0.6, 1.4))
            await world.sleep(over_s / count)

    async def script():
        world.ray.submit({"CPU": 8}, count=2, actor=True)
        await world.sleep(400)
        await tasks(22, 24, {"CPU": 4, "memory": 8 * GIB})
        await world.sleep(900)
        world.cloud.stick(1)
        await tasks(4, 50, {"CPU": 6, "GPU": 1}, 20)
        await world.sleep(1800)
        world.cloud.stock["cpu-spot", ""] = 5
        await tasks(40, 22, {"CPU": 4, "memory": 8 * GIB}, 400)
        await world.sleep(500)
        world.cloud.preempt([each for each in world.cloud.live if each.node_type == "cpu-spot"][2], 120)
        await world.sleep(2900)
        del world.cloud.stock["cpu-spot", ""]
        await tasks(26, 18, {"CPU": 4, "memory": 8 * GIB}, 500)
        await world.sleep(3200)

    world.run(script)
    return tuple(world.log.events)


def crowd(nodes):
    """So many nodes, in four waves. Half of them are gone at the end."""
    types = {"small": node_type(4, 0.2, nodes)}
    world = World(cluster(types, max_workers=nodes, upscaling_speed=None), cloud=IN_STEP)

    async def script():
        for wave, minutes in enumerate((10, 12, 60, 60)):
            world.ray.submit({"CPU": 4}, count=(nodes + wave) // 4, duration_s=minutes * 60)
            await world.sleep(150)
        await world.sleep(600)

    world.run(script)
    return tuple(world.log.events)


def exported(events, directory, name="log.jsonl"):
    save(directory / name, events, events[-1].seq)
    return directory / name
