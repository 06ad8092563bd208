"""The real core, workers and provider on a real API server, with the model of Ray, in virtual time."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from tests.kuberay.manifests import group, template
from tests.kuberay.operator import name_of, ray_state
from tidegate.daemon.config.kuberay import describe
from tidegate.daemon.simulation import CloudTraits, Faults, Miscount, World
from tidegate.events import InstanceLost

STEP_S = 5
"""How often the operator and the kubelets act, and the pods are listed."""


class AtOnce(ThreadPoolExecutor):
    """Virtual time waits for no thread."""

    def submit(self, function):
        future = Future()
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        return future


class Stage:
    """Runs pods as raylets of the model."""

    def __init__(self, kube, provider, start_s=30, **world):
        traits = CloudTraits(starts_ray=True, listing_s=STEP_S, call_s=0.1)
        self.kube, self.world = kube, World(kube.config.cluster, cloud=traits, **world)
        for call in ("launch", "instances", "terminate"):
            setattr(self.world.cloud, call, getattr(provider, call))
        self.ray, self.start_s = self.world.ray, start_s
        self.raylets = {}
        self.undeclared = {}
        self.unschedulable = set()

    def run(self, script):
        async def play():
            asyncio.get_running_loop().set_default_executor(AtOnce())
            async with asyncio.TaskGroup() as tasks:
                kubernetes = tasks.create_task(self._keep_going())
                await script(self.world)
                kubernetes.cancel()
            asyncio.get_running_loop()._default_executor = None  # Shutting it down would take a thread.

        self.world.run(play)
        assert self.kube.picked == []
        assert [each for each in self.ray.killed if each.cause == "terminated"] == []

    async def until_empty(self):
        await self.world.until(lambda: not self.raylets, within_s=300)
        await self.world.sleep(4 * STEP_S)
        assert self.kube.names() == set()
        assert {each["replicas"] for each in self.kube.cluster()["spec"]["workerGroupSpecs"]} == {0}

    async def _keep_going(self):
        while True:
            self.kube.ahead_s = self.world.now
            self.kube.settle(start=False)
            pods = {name_of(pod): pod for pod in self.kube.pods()}
            for name in self.raylets.keys() - pods.keys():
                self.ray.kill(self.raylets.pop(name), "terminated")
            for name, pod in pods.items():
                self._tend(name, pod)
            await asyncio.sleep(STEP_S)

    def _tend(self, name, pod):
        node_type = pod["metadata"]["labels"]["ray.io/group"]
        if name in self.raylets:
            if not self.raylets[name].alive and "running" in ray_state(pod):
                self.kube.exit(name)
        elif node_type in self.unschedulable:
            if not pod["status"].get("conditions"):
                self.kube.leave_unscheduled(name)
        elif self.world.now >= self.kube.created[name] + self.start_s * self.world.random.uniform(1, 2):
            self.kube.start(name)
            resources = self.kube.config.cluster.node_types[node_type].resources | self.undeclared
            self.raylets[name] = self.ray.join(resources, {"ray.io/node-group": node_type}, instance=name)


@pytest.mark.parametrize(
    ("restart", "faults"),
    [("Always", Faults()), ("Never", Faults(crash=0.01, duplicate=0.2, lost_reply=0.2))],
)
def test_24_whole_node_tasks_give_24_replicas_and_never_more(kube, restart, faults):
    provider = kube.apply(
        group(maxReplicas=100, restart=restart), autoscalerOptions={"idleTimeoutSeconds": 10}
    )
    stage = Stage(kube, provider, start_s=60, miscount=Miscount.up_to(10), faults=faults)

    async def script(world):
        job = world.ray.submit({"CPU": 4}, count=24)
        await world.until(lambda: job.running == 24, within_s=300)
        await world.sleep(30)
        assert (kube.replicas("small"), len(kube.created)) == (24, 24)
        job.end()
        world.faults = Faults()
        await stage.until_empty()

    stage.run(script)
    assert kube.most_replicas["small"] == 24


def test_a_group_with_an_undeclared_gpu_scales_for_a_second_cpu_job_as_for_the_first(kube):
    gpus = group("gpu", template=template({"cpu": 4, "nvidia.com/gpu": 1}))
    stage = Stage(kube, kube.apply(group(), gpus, autoscalerOptions={"idleTimeoutSeconds": 10}), start_s=10)
    stage.undeclared = {"GPU": 1}

    async def script(world):
        jobs = []
        for number in (1, 2):
            jobs.append(world.ray.submit({"CPU": 4}, count=3))
            await world.until(lambda: jobs[-1].running == 3, within_s=60)
            assert (kube.replicas("small"), kube.replicas("gpu")) == (3 * number, 0)

    stage.run(script)


def test_unschedulable_pods_are_taken_back_and_another_group_serves(kube):
    settings = "prices: {small: 0.1, dear: 0.5}\npending_timeout_s: 60"
    stage = Stage(kube, kube.apply(group(), group("dear"), settings=settings), start_s=10)
    stage.unschedulable = {"small"}

    async def script(world):
        job = world.ray.submit({"CPU": 4}, count=3)
        await world.sleep(40)
        assert (kube.replicas("small"), kube.replicas("dear")) == (3, 0)
        await world.until(lambda: job.running == 3, within_s=90)
        assert (kube.replicas("small"), kube.names("small"), kube.replicas("dear")) == (0, set(), 3)
        assert {each.failure.code for each in world.events(InstanceLost)} == {"Unschedulable"}

    stage.run(script)


def test_replicas_over_quota_are_taken_back_and_asked_for_again_later(kube):
    stage = Stage(kube, kube.apply(), start_s=10)
    kube.limit_pods(2)

    async def script(world):
        job = world.ray.submit({"CPU": 4}, count=5)
        await world.sleep(45)
        assert (job.running, kube.replicas("small")) == (2, 2)
        assert {each.failure.kind for each in world.events(InstanceLost)} == {"quota"}
        kube.limit_pods(10)
        await world.until(lambda: job.running == 5, within_s=120)
        assert kube.most_replicas["small"] == len(kube.created) == 5

    stage.run(script)


def test_the_pods_of_a_deleted_group_go_once_they_are_idle(kube):
    stage = Stage(kube, kube.apply(group("old")), start_s=10)

    async def script(world):
        job = world.ray.submit({"CPU": 4})
        await world.until(lambda: job.running, within_s=60)
        kube.edit(0, groupName="new", replicas=0)
        kube.config = describe([kube.cluster()])
        world.configure(kube.config.cluster)
        await world.sleep(30)
        assert job.running == 1
        job.end()
        await stage.until_empty()

    stage.run(script)


@pytest.mark.parametrize("delay_s", [0, 3])
def test_an_evicted_pod_is_replaced_once(kube, delay_s):
    stage = Stage(kube, kube.apply(), start_s=15)

    async def script(world):
        job = world.ray.submit({"CPU": 4}, count=3)
        await world.until(lambda: job.running == 3, within_s=60)
        await world.sleep(15 + delay_s)
        name, raylet = stage.raylets.popitem()
        kube.evict(name)
        world.ray.kill(raylet, "preempted")
        await world.sleep(70)
        assert (job.running, len(kube.names()), kube.most_replicas["small"]) == (3, 3, 3)
        assert len(kube.created) == 4

    stage.run(script)


def test_a_replica_of_several_hosts_comes_and_goes_whole(kube):
    provider = kube.apply(group(numOfHosts=4), autoscalerOptions={"idleTimeoutSeconds": 10})
    stage = Stage(kube, provider, start_s=10)

    async def script(world):
        job = world.ray.submit({"CPU": 4})
        await world.sleep(90)
        assert (job.running, kube.replicas("small"), len(stage.raylets), len(kube.created)) == (1, 1, 4, 4)
        job.end()
        await stage.until_empty()

    stage.run(script)
