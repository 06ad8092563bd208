"""`kill -9` of the daemon, a worker or NATS at random moments while a cluster grows and shrinks."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import ExitStack
from random import Random

from tests.live.scaled import cluster_file
from tests.support.daemon import Daemon
from tests.support.nats import NatsServer
from tests.support.ray_cluster import RayCluster, wait_for
from tests.support.verify import verify_in_fresh_process
from tidegate.events import AttemptStarted, InstanceFound, InstancesCreated, LaunchRequested
from tidegate.events.jetstream import connect, stored_event
from tidegate.providers import tags

WINDOW_S = 1.2
"""A kill comes within this long of a change in demand, which is about what serving one takes."""


class Witness(threading.Thread):
    """Notes every event that the server has said it stored."""

    def __init__(self, url):
        super().__init__(daemon=True)
        self.url, self.heard, self.done = url, [], threading.Event()

    def run(self):
        asyncio.run(self._listen())

    async def _listen(self):
        async def note(message):
            self.heard.append(stored_event(message.data, int(message.headers["Nats-Sequence"])))

        async with connect(self.url) as link:
            await link.client.subscribe("tidegate.*.live.>", cb=note)
            await asyncio.to_thread(self.done.wait)


class Killer(ExitStack):
    """Each of the three dies once in every three kills, and is started again at once."""

    def __init__(self, folder, start, seed):
        super().__init__()
        self.random, self.kills, self._folder, self._due = Random(seed), Counter(), folder, []
        self.server = self.enter_context(NatsServer(folder))
        self.witness = Witness(self.server.url)
        self.witness.start()
        self.callback(self.witness.done.set)
        self.daemon = self.enter_context(start("run", self.server.url))
        self.worker = self.enter_context(start("worker", self.server.url))
        self.daemon.wait_until_scaling()
        self.worker.wait_for("Taking orders")

    def strike(self):
        self._due = self._due or self.random.sample(["daemon", "worker", "server"], 3)
        self.kills[name := self._due.pop()] += 1
        time.sleep(self.random.uniform(0, WINDOW_S))
        victim = getattr(self, name)
        self._check_that_none_lost_its_way()
        victim.kill()
        victim.start()
        if name != "server":
            victim.wait_for("took charge" if name == "daemon" else "Taking orders")

    def whole_log(self):
        """The log, once it is known to hold all that was ever acknowledged, and to verify."""
        self._check_that_none_lost_its_way()
        heard, events = list(self.witness.heard), self.daemon.events()
        assert heard and all(events[event.seq - 1] == event for event in heard)
        verify_in_fresh_process(events, self._folder)
        return events

    def _check_that_none_lost_its_way(self):
        for each in (self.daemon, self.worker):
            assert each.process.poll() is None and "since the log" not in each.output, each.output


def check_machines(events, made):
    """`made` has each machine's attempt. Each was asked for, and no node got two."""
    asked = {each.attempt.id: len(each.attempt.nodes) for each in events if isinstance(each, AttemptStarted)}
    assert all(count <= asked[attempt] for attempt, count in Counter(made.values()).items())
    bound = {
        (instance.node, instance.id)
        for each in events
        if isinstance(each, InstancesCreated)
        for instance in each.instances
    }
    assert len(bound) == len(dict(bound)) == len({instance for _, instance in bound})
    found = {each.instance.id for each in events if isinstance(each, InstanceFound)}
    assert made.keys() == {instance for _, instance in bound} | found
    assert len(made) <= sum(len(each.nodes) for each in events if isinstance(each, LaunchRequested))


def against_ec2(stage, kills, seed):
    """Demand does not wait for the cluster to recover, so faults overlap."""

    def start(command, url):
        return stage.daemon("--nats", url, command=command)

    stage.ec2.latency_s = 0.2
    with Killer(stage.folder, start, seed) as killer:
        for _ in range(kills):
            stage.ask(killer.random.choice([n for n in range(6) if n != stage.gcs.tasks]))
            killer.strike()
        stage.serve(6, timeout_s=120)
        stage.serve(0, timeout_s=120)
        wait_for(
            lambda: not any(node.managed for node in killer.daemon.view().nodes.values()), interval_s=0.5
        )
        events = killer.whole_log()
    check_machines(events, {machine: stage.ec2.tags(machine)[tags.ATTEMPT] for machine in stage.ec2.machines})
    assert (stage.ec2.live(), stage.gcs.tasks_lost) == ([], 0)
    return {"kills": dict(killer.kills), "machines": stage.launched(), "events": len(events)}


TASK = """
@ray.remote(num_cpus=4, max_retries=0)
def work(mark):
    open(f"{mark}-{uuid.uuid4()}", "w").close()
    while not os.path.exists(mark):
        time.sleep(0.1)
    return 1
"""


def against_ray(folder, waves, seed):
    """Each wave of tasks must get just its nodes, with two kills on the way up and one on the way down."""
    file = cluster_file(folder, {"small": {"resources": {"CPU": 4, "disk": 1000}}}, idle_s=0.5)

    def start(command, url):
        arguments = ("--ray-address", ray.address, "--nats", url)
        return Daemon(file, folder / "state", *arguments, env=ray.env, command=command)

    needed = 0
    with RayCluster() as ray, ray.driver() as driver, Killer(folder, start, seed) as killer:
        driver.run(TASK)
        for wave in range(1, waves + 1):
            count, mark = killer.random.randint(1, 3), folder / f"wave-{wave}"
            needed += count
            task = f"work.options(resources={{'disk': {wave}}}).remote({str(mark)!r})"
            driver.run(f"refs = [{task} for _ in range({count})]")
            killer.strike()
            killer.strike()
            wait_for(lambda: len(list(folder.glob(f"{mark.name}-*"))) == count, 120)  # noqa: B023
            assert len(ray.nodes()) == count
            mark.touch()
            assert driver.eval("sum(ray.get(refs))") == count
            killer.strike()
            wait_for(lambda: len(ray.raylets()) == 1, 120, interval_s=0.25)
        events, joined = killer.whole_log(), len(ray.nodes(dead=True))
    assert joined == needed
    return {"kills": dict(killer.kills), "tasks": needed, "raylets": joined, "events": len(events)}
