"""Actors that hold no CPU ask for one between them, and hide no task for long."""

from types import SimpleNamespace

import pytest

from tidegate.daemon.ray import light_actors, shapes, wire
from tidegate.daemon.ray.gcs import RayProblem
from tidegate.events import Bundles

ONE = {"CPU": 1}
SETTLED_S = light_actors.LAG_S + light_actors.REFRESH_S


class Ray:
    def __init__(self):
        self.light = light_actors.LightActors(self)
        self.now, self.calls, self.answers, self.call_s = 100, 0, True, 0
        self.actors, self.state = [], wire.ActorState.DEPENDENCIES_UNREADY

    async def call(self, method, _, filters=None, **__):
        self.calls += 1
        self.now += self.call_s
        if not self.answers:
            raise RayProblem("unreachable", "no answer")
        if method is wire.GET_ACTORS:
            return method.reply(actor_table_data=self.actors if filters["state"] == self.state else [])
        return method.reply(resource_usage_data={"resource_load_by_shape": {"resource_demands": self.queued}})

    async def read(self, count, needs=ONE, selectors=(), queued=None, for_s=0.125):
        """Polls while Ray shows one shape. Returns the CPUs and count of each that was last let through."""
        self.queued = [{"shape": needs, "num_ready_requests_queued": count if queued is None else queued}]
        request = shapes.as_request(Bundles(resources=needs, selectors=selectors))
        for _ in range(round(for_s * 8)):
            self.now += 0.125
            shown = {"pending_resource_requests": [{"request": request, "count": count}]}
            state = wire.GET_STATE.reply(cluster_resource_state=shown).cluster_resource_state
            await self.light.correct(state)
        return [
            (each.request.resources_bundle["CPU"], each.count) for each in state.pending_resource_requests
        ]


@pytest.fixture
def ray(monkeypatch):
    ray = Ray()
    monkeypatch.setattr(light_actors, "time", SimpleNamespace(monotonic=lambda: ray.now))
    return ray


@pytest.mark.parametrize("state", ["DEPENDENCIES_UNREADY", "PENDING_CREATION", "RESTARTING"])
async def test_they_share_one_cpu_and_tasks_beside_them_keep_theirs(ray, state):
    ray.actors, ray.state = [{}] * 40, wire.ActorState[state]
    assert await ray.read(40, for_s=60) == [(1, 1)]
    assert await ray.read(48) == [(1, 9)]


async def test_a_load_that_lags_behind_their_creation_or_their_start_shows_no_more(ray):
    for listed, shown in [(10, 5), (300, 100), (900, 400), (1000, 1000), (200, 1000), (0, 1000)]:
        ray.actors = [{}] * listed
        assert await ray.read(shown, for_s=1) == [(1, 1)]


async def test_their_memory_still_counts(ray):
    ray.actors = [{"required_resources": {"memory": 2**30}}] * 16
    assert await ray.read(16, ONE | {"memory": 2**30}) == [(1, 1), (light_actors.LEAST_CPU, 15)]


@pytest.mark.parametrize(
    "actor",
    [
        {"required_resources": ONE},
        {"required_resources": {"memory": 1}},
        {"label_selector": {"disk": "ssd"}},
        {"address": {"worker_id": b"\x01" * 28}},
    ],
)
async def test_actors_of_another_kind_or_with_a_worker_hide_no_task(ray, actor):
    ray.actors = [actor] * 8
    assert await ray.read(8) == [(1, 8)]


async def test_a_label_selector_is_matched(ray):
    selector = {"disk": "in(ssd,tape)", "zone": "!a"}
    ray.actors = [{"label_selector": selector}] * 8
    assert await ray.read(8, selectors=(selector,)) == [(1, 1)]


async def test_tasks_show_in_full_once_the_actors_prove_to_be_waiting_for_their_results(ray):
    ray.actors = [{}] * 100
    assert await ray.read(100, queued=10, for_s=SETTLED_S) == [(1, 100)]


async def test_a_few_such_tasks_show_once_any_has_started(ray):
    ray.actors = [{}] * 8
    assert await ray.read(8, for_s=60) == [(1, 1)]
    assert await ray.read(7, for_s=SETTLED_S) == [(1, 7)]


async def test_ray_is_asked_nothing_for_other_demand_and_all_counts_if_it_does_not_answer(ray):
    ray.actors, ray.answers = [{}] * 8, False
    assert (await ray.read(1), await ray.read(8, {"CPU": 1, "GPU": 1}), ray.calls) == ([(1, 1)], [(1, 8)], 0)
    assert await ray.read(8) == [(1, 8)]


async def test_a_long_table_is_read_less_often_however_the_queue_grows(ray):
    ray.call_s, began = 0.02, ray.now
    for count in range(2, 500):
        assert await ray.read(count) == [(1, count)]
    assert 0.04 < ray.calls * ray.call_s / (ray.now - began) < 0.06


async def test_more_of_them_buy_nothing_meanwhile(ray):
    ray.call_s = 0.02
    for count in range(2, 100):
        ray.actors = [{}] * count
        assert await ray.read(count) == [(1, 1)]
