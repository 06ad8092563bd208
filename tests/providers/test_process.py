"""The process provider, on real raylets."""

import asyncio

import pytest

from tests.providers.clouds import launch, refusal
from tests.providers.contract import ProviderContract, Steps, eventually
from tests.support.ray_cluster import RayCluster, wait_for
from tests.support.sshd import write_program
from tidegate.providers import create_provider
from tidegate.providers.base import ProviderError, Site
from tidegate.providers.process import launcher
from tidegate.providers.process import provider as provider_module
from tidegate.providers.spec import ClusterSpec, WorkerSpec


def provider_in(state_dir, address="", *setup_commands):
    worker = WorkerSpec(
        resources={"CPU": 2.0, "TPU": 4}, labels={"disk": "ssd"}, setup_commands=setup_commands
    )
    spec = ClusterSpec(name="a/b c", provider={"type": "process"}, workers={"small": worker})
    return create_provider(spec, Site(state_dir, address, "127.0.0.1"))


class TestContract(ProviderContract):
    @pytest.fixture
    def connect(self, tmp_path):
        return lambda: provider_in(tmp_path)


@pytest.fixture(scope="module")
def cluster():
    with RayCluster() as ray:
        yield ray


@pytest.fixture
def ray(cluster, monkeypatch):
    for name, value in cluster.variables.items():
        monkeypatch.setenv(name, value)
    return cluster


@pytest.mark.live
async def test_a_node_is_one_raylet_of_its_type_however_often_it_is_set_up(ray, tmp_path):
    first, second = (
        provider_in(tmp_path, ray.address, "echo $RAY_NODE_TYPE_NAME is ready") for _ in range(2)
    )
    (instance,) = await launch(first)
    steps = Steps()
    await asyncio.gather(*(each.set_up("n1", instance, steps) for each in (first, second)))
    assert [(step.kind, step.exit_code) for step in steps.steps] == [("setup", 0), ("start", 0)] * 2
    assert "small is ready" in Site(tmp_path, "", "").private.tail("n1")
    (node,) = ray.nodes()
    assert (node.instance, node.node_type, node.total["CPU"], node.total["TPU"]) == (
        instance.id,
        "small",
        2,
        4,
    )

    with ray.driver() as driver:
        driver.run("""
            options = {"label_selector": {"disk": "ssd"}, "runtime_env": {"env_vars": {"GREETING": "hello"}}}
            ref = ray.remote(lambda: os.environ["GREETING"]).options(**options).remote()
        """)
        assert driver.eval("ray.get(ref)") == "hello"
    await provider_in(tmp_path).terminate([instance])
    assert len(ray.raylets()) == 1
    wait_for(lambda: not ray.nodes())


@pytest.mark.live
async def test_no_more_raylets_start_at_once_than_there_are_cores(ray, tmp_path, monkeypatch):
    monkeypatch.setattr(provider_module, "_cores", lambda: 1)
    order = []

    class Order:
        async def starting_ray(self):
            order.append("begin")

        async def step_finished(self, step):
            order.append("end")

    instances = await launch(provider_in(tmp_path), count=3)
    await asyncio.gather(*(provider_in(tmp_path, ray.address).set_up(i.node, i, Order()) for i in instances))
    assert order == ["begin", "end"] * 3
    await provider_in(tmp_path).terminate(instances)
    wait_for(lambda: not ray.nodes())


async def test_a_failed_command_ends_the_set_up_before_ray_starts(tmp_path):
    provider = provider_in(tmp_path, "", "echo fine", "echo no such package; exit 3", "true")
    (instance,) = await launch(provider)
    steps = Steps()
    with pytest.raises(ProviderError) as failed:
        await provider.set_up("n1", instance, steps)
    assert str(failed.value) == "exit 3: echo no such package; exit 3\nno such package"
    assert (failed.value.kind, steps.started) == ("setup", False)
    assert [(step.number, step.exit_code) for step in steps.steps] == [(1, 0), (2, 3)]
    assert "no such package\n" in Site(tmp_path, "", "").private.tail("n1")


async def test_a_command_that_hangs_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(provider_module, "SETUP_TIMEOUT_S", 0.2)
    provider = provider_in(tmp_path, "", "sleep 600")
    (instance,) = await launch(provider)
    steps = Steps()
    with pytest.raises(ProviderError, match="timeout"):
        await provider.set_up("n1", instance, steps)
    assert [step.exit_code for step in steps.steps] == [None]


async def test_terminating_ends_all_that_the_set_up_started_and_nothing_of_another_node(tmp_path):
    provider = provider_in(tmp_path, "", "setsid sleep 600 &", "exec sleep 600")
    doomed, spared = await launch(provider, count=2)
    setting_up = [asyncio.create_task(provider.set_up(each.node, each, Steps())) for each in (doomed, spared)]

    def sleepers(instance):
        return [each for each in provider._family([instance]).members() if each.name() == "sleep"]

    async def all_asleep():
        return len(sleepers(doomed)) == len(sleepers(spared)) == 2

    await eventually(all_asleep)
    await provider.terminate([doomed])
    assert (len(sleepers(doomed)), len(sleepers(spared))) == (0, 2)
    await provider.terminate([spared])
    results = await asyncio.gather(*setting_up, return_exceptions=True)
    assert [type(result) for result in results] == [ProviderError] * 2
    with pytest.raises(ProviderError):
        await provider.set_up(doomed.node, doomed, Steps())


@pytest.mark.live
async def test_a_raylet_that_dies_while_it_starts_is_reported_as_dead(ray, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_raylet_report_resources_period_milliseconds", "no number")
    provider = provider_in(tmp_path, ray.address)
    (instance,) = await launch(provider)
    with pytest.raises(ProviderError, match="The raylet exited with") as failed:
        await provider.set_up("n1", instance, Steps())
    assert (failed.value.kind, failed.value.code) == ("setup", "raylet_died")
    await provider.terminate([instance])


async def test_a_failed_start_is_no_verdict_on_a_raylet_that_runs(tmp_path, monkeypatch):
    write_program(tmp_path / "raylet", "echo ready; sleep 600; exit")
    script = f"{tmp_path}/raylet | {{ read ready; touch {tmp_path}/ready; }} &"
    script += f" until [ -e {tmp_path}/ready ]; do sleep 0.02; done; exit 1"
    monkeypatch.setattr(launcher, "command", lambda *_: ["sh", "-c", script])
    provider = provider_in(tmp_path)
    (instance,) = await launch(provider)
    try:
        assert await refusal(provider.set_up("n1", instance, Steps())) == ("setup", "exit 1")
    finally:
        await provider.terminate([instance])
