"""The seeded fault simulation, and planted bugs that show that its checks bite."""

import pytest
from msgspec import msgpack

from tests.scenarios import faulty_run
from tests.scenarios.stage import cluster, kind
from tidegate.daemon.core import evolve, lifecycle, orders
from tidegate.daemon.core.view import TypeState
from tidegate.daemon.simulation import Miscount, World
from tidegate.daemon.simulation.cloud import ModelCloud
from tidegate.daemon.simulation.process import Process
from tidegate.events import DrainRequested


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_safe_under_faults_and_converges_after_them(first):
    for seed in range(first, first + 25):
        faulty_run.run(seed)


def a_new_token_for_each_try(monkeypatch):
    launch = ModelCloud.launch

    def forgetful(cloud, attempt):
        cloud._by_token.clear()
        return launch(cloud, attempt)

    monkeypatch.setattr(ModelCloud, "launch", forgetful)


def limits_that_overlook_leaving_nodes(monkeypatch):
    monkeypatch.setattr(TypeState, "existing", TypeState.serving)


def terminating_without_asking_ray(monkeypatch):
    def skip_the_drain(view, event):
        if node := view.nodes.get(event.node):
            lifecycle.spend(view, node, event.reason)

    monkeypatch.setitem(evolve.HANDLERS, DrainRequested, skip_the_drain)


def never_giving_up_on_a_node(monkeypatch):
    monkeypatch.setattr(orders, "_give_up_on_late_nodes", lambda view: None)


def a_termination_that_is_recorded_but_not_sent(monkeypatch):
    async def nothing(process, instances):
        pass

    monkeypatch.setattr(Process, "terminate", nothing)


@pytest.mark.parametrize(
    ("plant", "complaint"),
    [
        (a_new_token_for_each_try, "two machines"),
        (limits_that_overlook_leaving_nodes, "max_workers"),
        (terminating_without_asking_ray, "a busy node was removed"),
        (never_giving_up_on_a_node, "did not converge"),
        (a_termination_that_is_recorded_but_not_sent, "did not converge"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, complaint):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=complaint) as caught:
        for seed in range(100):
            faulty_run.run(seed)
    assert caught.value.__notes__ == [f"Repeat it with: python -m tests.scenarios.faulty_run {seed}"]


def test_the_view_stops_growing_however_many_nodes_come_and_go(monkeypatch):
    monkeypatch.setattr(lifecycle, "GONE_KEPT", 50)
    world = World(
        cluster(upscaling_speed=None, four=kind({"CPU": 4}, idle_timeout_s=30)), miscount=Miscount()
    )
    sizes = []

    async def script():
        for _ in range(8):
            job = world.ray.submit({"CPU": 4}, count=40, duration_s=300)
            await world.until(lambda job=job: job.finished == 40 and not world.cloud.live, within_s=900)
            await world.sleep(60)
            sizes.append(len(msgpack.encode(world.view)))

    world.run(script)
    assert len(world.cloud.machines) == 320 and len(world.view.gone) == len(world.view.by_instance) == 50
    assert sizes[-1] <= sizes[2] * 1.05
