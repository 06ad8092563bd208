"""A simulated cluster's eventful hour, as a log to store, trim and restate."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import cache

from msgspec.structs import replace

from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.view import View
from tidegate.daemon.runtime.keeper import Keeper, Retention
from tidegate.daemon.simulation import CloudTraits, World
from tidegate.events import Bundles, Cluster, NodeType
from tidegate.events.codec import decode, encode

TYPES = {
    "small": NodeType(resources={"CPU": 4}, min_workers=1, max_workers=8, idle_timeout_s=60, digest="a"),
    "gpu": NodeType(resources={"CPU": 8, "GPU": 1}, max_workers=2, idle_timeout_s=60, digest="b"),
}
CLUSTER = Cluster(name="test", provider="aws", node_types=TYPES, max_workers=10, join_timeout_s=300)


@cache
def story(seed=1):
    world = World(CLUSTER, seed=seed, cloud=CloudTraits(boot_s=30, zones=("a", "b")))

    async def script():
        world.cloud.stock["small", "a"] = 2
        world.cloud.stick(1)
        world.ray.submit({"CPU": 2}, count=10, duration_s=400)
        world.ray.submit({"CPU": 64})
        await world.sleep(100)
        world.ray.submit_gang([{"GPU": 1}] * 2, "STRICT_SPREAD", duration_s=200)
        world.ray.join({"CPU": 1}, {"pool": "other"})
        await world.sleep(100)
        world.configure(replace(CLUSTER, node_types=TYPES | {"small": replace(TYPES["small"], digest="c")}))
        world.cloud.preempt(world.cloud.live[-1], notice_s=120)
        await world.sleep(200)
        world.crash()
        await world.sleep(5)
        world.start()
        world.ray.request([Bundles(resources={"CPU": 4}, count=2)])
        await world.sleep(600)
        world.ray.submit({"CPU": 4}, count=4)
        await world.sleep(10)

    with ThreadPoolExecutor(1) as thread:  # The caller may have a loop running.
        thread.submit(world.run, script).result()
    return [decode(encode(event)) for event in world.log.events]


def folded(events, view=None):
    view = view or View()
    for event in events:
        evolve(view, event)
    return view


async def store(log, events):
    """Put events into a log as they are, with the times that they have."""
    for event in events:
        await log.link.js.publish(log.name.subject(event), encode(replace(event, seq=0)))


async def live_through(log, age=timedelta(days=365), size_bytes=2**40, every=10):
    """Store the story, with a snapshot and a trim every few events, as the daemon would."""
    view = View()
    keeping = Keeper(log, view, Retention(age, size_bytes))
    for event in story():
        await store(log, [event])
        evolve(view, event)
        if event.seq % every == 0:
            await keeping.snapshot()
            await keeping.trim()
    return view, keeping


def what_exists(view):
    """All of a view that a later version must still get right."""
    nodes = {
        node.id: (
            node.node_type,
            node.phase,
            node.instance and node.instance.id,
            node.raylet and node.raylet.id,
            node.used,
            node.digest,
            node.price,
            node.origin and node.origin.cause,
        )
        for node in view.nodes.values()
    }
    pending = {key: queue.pending for key, queue in view.queues.items() if queue.pending}
    demand = (
        pending,
        sorted(key for key, gang in view.gangs.items() if not gang.stand_in),
        view.requested,
        view.waiting,
    )
    return (
        view.seq,
        view.fence,
        view.numbered,
        view.cluster,
        view.informed,
        nodes,
        sorted(view.attempts),
        demand,
    )
