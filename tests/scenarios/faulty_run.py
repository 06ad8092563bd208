"""One seed drives a whole faulty cluster: safety while the faults last, then convergence.

python -m tests.scenarios.faulty_run FIRST_SEED [COUNT]
"""

import sys
from dataclasses import fields
from random import Random

from msgspec.structs import replace

from tests.scenarios.stage import GIB, cluster, edited, kind
from tidegate.daemon.core.view import Phase
from tidegate.daemon.history.verify import verify
from tidegate.daemon.simulation import CloudTraits, Faults, Miscount, World
from tidegate.events import Bundles, InstanceFound, InstancesCreated

STEPS = 25
CONVERGES_WITHIN_S = 3 * 3600
SHAPES = [{"CPU": 1}, {"CPU": 4}, {"CPU": 2, "memory": 12 * GIB}, {"CPU": 1, "GPU": 1}, {"GPU": 0.6}]
CONFIG = cluster(
    max_workers=12,
    join_timeout_s=400,
    small=kind({"CPU": 4, "memory": 16 * GIB}, min_workers=1, max_workers=8, idle_timeout_s=45),
    large=kind({"CPU": 16, "memory": 64 * GIB}, max_workers=3, idle_timeout_s=30),
    gpu=kind({"CPU": 4, "GPU": 2}, max_workers=2, idle_timeout_s=20),
)


def world_of(seed):
    random = Random(seed)
    chances = {each.name: random.choice([0, 0.05, 0.2]) for each in fields(Faults)}
    chances["crash"] = random.choice([0, 0.003, 0.02])
    cloud = CloudTraits(
        boot_s=random.choice([10, 40]),
        boot_spread=0.5,
        zones=random.choice([("",), ("a", "b")]),
        starts_ray=random.random() < 0.2,
        keeps_stopped=random.random() < 0.3,
        names_nodes=random.random() < 0.5,
        visible_after_s=random.choice([0, 0, 30]),
        listing_s=30,
    )
    return World(CONFIG, seed=seed, miscount=Miscount.up_to(10), cloud=cloud, faults=Faults(**chances))


class Mischief:
    """What users, clouds and operators do. Everything that it starts ends by itself, or in `stop`."""

    def __init__(self, world):
        self.world, self.random = world, world.random
        self.jobs, self.holds = [], []
        self.forgot = False

    def step(self):
        acts = [self.submit] * 6 + [self.gang, self.hold, self.request, self.preempt, self.kill_raylet]
        acts += [self.edit, self.edit, self.unreachable, self.second_daemon, self.jump, self.rare]
        self.world.ray.reachable = True
        self.random.choice(acts)()

    def submit(self):
        shape, count = self.random.choice(SHAPES), self.random.randint(1, 8)
        options = {"duration_s": self.random.uniform(1, 120), "actor": self.random.random() < 0.2}
        self.jobs.append(self.world.ray.submit(shape, count=count, **options))

    def gang(self):
        strategy = self.random.choice(["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"])
        self.jobs.append(self.world.ray.submit_gang([{"CPU": 2}] * 3, strategy, duration_s=60))

    def hold(self):
        if nodes := [node for node in self.world.ray.workers if not node.closed]:
            self.holds.append(
                self.world.ray.hold(self.random.choice(nodes), self.random.choice(["object", "driver"]))
            )

    def request(self):
        self.world.ray.request([Bundles(resources={"CPU": 4}, count=self.random.randint(1, 4))])

    def preempt(self):
        if machines := self.world.cloud.live:
            self.world.cloud.preempt(self.random.choice(machines), self.random.choice([0, 30]))

    def kill_raylet(self):
        if nodes := self.world.ray.workers:
            self.world.ray.kill(self.random.choice(nodes))

    def edit(self):
        without_large = {name: each for name, each in CONFIG.node_types.items() if name != "large"}
        edits = [
            CONFIG,
            replace(CONFIG, max_workers=3),
            replace(CONFIG, node_types=without_large),
            edited(CONFIG, "small", digest="new", min_workers=3),
        ]
        self.world.configure(self.random.choice(edits))

    def unreachable(self):
        self.world.ray.reachable = False

    def second_daemon(self):
        self.world.start()

    def jump(self):
        self.world.jump_clock(self.random.choice([-86_400, 86_400]))

    def rare(self):
        if self.random.random() < 0.5:
            self.world.replace_head()
        else:
            check_safety(self.world, self.forgot)
            self.forgot = True
            self.world.lose_tail(min(self.random.randint(1, 30), len(self.world.log.events)))

    def stop(self):
        self.world.faults = Faults()
        self.world.ray.reachable = True
        self.world.ray.request([])
        self.world.configure(CONFIG)
        for held in self.holds:
            held.end()


def check_safety(world, forgot):
    cloud = world.cloud
    lost = [each for each in world.ray.killed if each.cause in ("terminated", "drained")]
    assert not lost, f"a busy node was removed: {lost[0].kind} at {lost[0].at_s:.0f} s"
    assert world.ray.head.alive, "the head was touched"
    if forgot:  # A log that lost its tail cannot count the machines that no listing shows yet.
        return
    assert max(cloud.per_node().values(), default=0) <= 1, "a node id was given two machines"
    machines = {}
    for event in world.log.events:
        made = event.instances if isinstance(event, InstancesCreated) else ()
        for instance in [event.instance] if isinstance(event, InstanceFound) else made:
            first = machines.setdefault(instance.node or instance.id, instance.id)
            assert first == instance.id, "the log gives a node id two machines"
    assert cloud.peak[""] <= CONFIG.max_workers, "max_workers was passed"
    for name, node_type in CONFIG.node_types.items():
        assert cloud.peak[name] <= node_type.max_workers, f"max_workers of {name} was passed"
    verify(world.log.events)


def has_converged(world):
    ours = [node for node in world.view.nodes.values() if node.managed]
    return (
        not world.ray.unfinished
        and [machine.node_type for machine in world.cloud.live] == ["small"]
        and [(node.phase, node.instance and node.instance.id) for node in ours]
        == [(Phase.RUNNING, world.cloud.live[0].id)]
    )


def run(seed):
    world = world_of(seed)
    mischief = Mischief(world)

    async def script():
        for _ in range(world.random.choice([0, 0, 1, 2])):
            world.start_worker()
        for _ in range(STEPS):
            mischief.step()
            await world.sleep(world.random.expovariate(1 / 15))
        mischief.stop()
        stopped_s = world.now
        while not has_converged(world):
            assert world.now < stopped_s + CONVERGES_WITHIN_S, "the cluster did not converge"
            await world.sleep(20)

    try:
        world.run(script)
        check_safety(world, mischief.forgot)
    except BaseException as error:
        error.add_note(f"Repeat it with: python -m tests.scenarios.faulty_run {seed}")
        raise
    return world


if __name__ == "__main__":
    first, count = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
    failed = 0
    for seed in range(first, first + count):
        try:
            run(seed)
        except Exception as error:
            if count == 1:
                raise
            failed += 1
            print(f"seed {seed}: {error!r:.200}", flush=True)
    print(f"{count - failed} passed, {failed} failed")
    sys.exit(bool(failed))
