"""Launching and terminating through `replicas` and `workersToDelete`. The operator picks surplus pods."""

import asyncio

import pytest

from tests.kuberay.manifests import group
from tests.kuberay.steps import launch, listed, pods_of, running, to_delete
from tests.providers.contract import attempt_for, ids, live
from tidegate.providers.base import ProviderError
from tidegate.providers.kuberay import books
from tidegate.providers.kuberay.api import Api
from tidegate.providers.kuberay.group import CLAIM_S, OPERATOR_PATIENCE_S, REJOIN_S
from tidegate.providers.kuberay.ledger import ANNOTATION


@pytest.fixture(autouse=True)
def no_pod_is_picked(kube):
    yield
    kube.settle()
    assert kube.picked == []


async def test_a_node_keeps_its_id_and_its_pod_across_restarts(kube):
    first = await launch(kube.apply(), 2)
    assert kube.replicas("small") == 2
    assert [(each.node, each.name, each.state) for each in first] == [(e.id, "", "pending") for e in first]
    kube.settle()
    named = await live(kube.provider())
    assert (ids(named), pods_of(named)) == (ids(first), kube.names())
    assert {(each.state, each.address) for each in named} == {("running", "10.1.2.3")}
    await running(kube, kube.provider(), 3)
    assert (await live(kube.provider()))[:2] == named


async def test_one_patch_lowers_replicas_and_names_the_pod(kube):
    provider = kube.apply()
    *staying, leaving = await running(kube, provider, 3)
    generation = kube.cluster()["metadata"]["generation"]
    await provider.terminate([leaving])
    assert kube.cluster()["metadata"]["generation"] == generation + 1
    assert (kube.replicas("small"), to_delete(kube)) == (2, {leaving.name})
    kube.settle()
    assert kube.names() == pods_of(staying)


async def test_a_pod_stays_named_until_it_is_gone_and_holds_up_no_launch(kube):
    kube.slow_deletion = True
    provider = kube.apply()
    _, leaving = await running(kube, provider, 2)
    await provider.terminate([leaving])
    kube.settle()
    assert len(await running(kube, provider, 1)) == 1
    assert (kube.replicas("small"), to_delete(kube)) == (2, {leaving.name})
    kube.reap()
    await provider.instances()
    assert to_delete(kube) == set()


async def test_a_node_without_a_pod_is_given_back_by_naming_the_pod_that_comes(kube):
    provider = kube.apply()
    busy = await running(kube, provider, 2)
    late = await launch(provider)
    seen = kube.look()
    await provider.terminate(late)
    assert ids(await live(provider)) == ids(busy)
    kube.reconcile(seen)
    kube.reconcile()
    await provider.instances()
    kube.settle()
    assert (kube.replicas("small"), kube.names()) == (2, pods_of(busy))


async def test_an_operator_that_is_away_is_not_waited_for_for_ever(kube):
    provider = kube.apply()
    await provider.terminate(await launch(provider, 2))
    kube.ahead_s += OPERATOR_PATIENCE_S
    await provider.instances()
    assert kube.replicas("small") == 0


async def test_under_in_tree_autoscaling_a_pod_made_from_stale_replicas_is_taken_back(kube):
    provider = kube.apply(enableInTreeAutoscaling=True)
    late = await launch(provider)
    seen = kube.look()
    await provider.terminate(late)
    assert kube.replicas("small") == 0
    kube.reconcile(seen)
    assert await live(provider) == []
    kube.settle()
    assert kube.names() == set()


class TestADrainedPodThatComesBackBeforeThePatch:
    async def test_as_a_new_pod_is_deleted_in_its_place(self, kube):
        provider = kube.apply(group(restart="Never"))
        *busy, drained = await running(kube, provider, 4)
        kube.exit(drained.name)
        kube.settle(start=False)
        await provider.terminate([drained])
        kube.settle()
        assert (kube.replicas("small"), kube.names()) == (3, pods_of(busy))

    async def test_as_a_new_pod_that_already_runs_is_kept_and_adopted(self, kube):
        provider = kube.apply(group(restart="Never"))
        busy, drained = await running(kube, provider, 2)
        kube.exit(drained.name)
        kube.settle()
        await provider.terminate([drained])
        kube.settle()
        _, successor = await live(provider)
        assert (successor.id, successor.attempt) == (successor.name, "")
        await provider.terminate([successor])
        kube.settle()
        assert (kube.replicas("small"), kube.names()) == (1, {busy.name})

    @pytest.mark.parametrize("in_tree", [True, False])
    async def test_between_the_read_and_the_patch_costs_no_other_pod(self, kube, monkeypatch, in_tree):
        provider = kube.apply(group(restart="Never"), enableInTreeAutoscaling=in_tree)
        *busy, drained = await running(kube, provider, 4)
        real = Api.patch

        def overtaken(api, operations):
            kube.exit(drained.name)
            kube.settle(start=False)
            real(api, operations)

        with monkeypatch.context() as patched:
            patched.setattr(Api, "patch", overtaken)
            await provider.terminate([drained])
        kube.reconcile()
        await provider.instances()
        kube.settle()
        assert (kube.replicas("small"), kube.names()) == (3, pods_of(busy))

    async def test_in_the_same_pod_is_spared_until_its_raylet_is_known(self, kube):
        provider = kube.apply()
        back, other = await running(kube, provider, 2)
        kube.start(back.name, restarts=1)
        with pytest.raises(ProviderError) as refusal:
            await provider.terminate([back, other])
        assert (refusal.value.code, to_delete(kube)) == ("RayRestarted", {other.name})
        kube.ahead_s += REJOIN_S
        await provider.terminate([back])
        assert kube.replicas("small") == 0


class TestAnEvictedPod:
    @pytest.mark.parametrize("operator_first", [True, False])
    async def test_is_replaced_once(self, kube, operator_first):
        provider = kube.apply()
        evicted, _ = await running(kube, provider, 2)
        kube.evict(evicted.name)
        lost = await listed(provider, evicted)
        assert (lost.state, lost.failure.kind, lost.failure.code) == ("gone", "interrupted", "Evicted")
        if operator_first:
            kube.settle()
        assert len(await live(provider)) == (2 if operator_first else 1)
        if not operator_first:
            await running(kube, provider, 1)
        kube.ahead_s += OPERATOR_PATIENCE_S
        assert len(await live(provider)) == 2
        kube.settle()
        assert (kube.most_replicas["small"], len(kube.created), len(kube.names())) == (2, 3, 2)

    async def test_leaves_its_pending_successor_to_the_launch_that_replaces_it(self, kube):
        provider = kube.apply()
        [evicted] = await running(kube, provider, 1)
        kube.delete(evicted.name)
        kube.settle(start=False)
        assert await live(provider) == []
        assert pods_of(await launch(provider)) == kube.names()
        assert (kube.replicas("small"), len(kube.created)) == (1, 2)

    async def test_is_not_replaced_if_nothing_needs_it(self, kube):
        provider = kube.apply()
        evicted, other = await running(kube, provider, 2)
        kube.evict(evicted.name)
        await provider.instances()
        kube.settle(start=False)
        kube.ahead_s += CLAIM_S
        assert await live(provider) == [other]
        kube.settle()
        assert (kube.replicas("small"), kube.names()) == (1, {other.name})

    async def test_that_still_terminates_is_named_when_another_is_removed(self, kube):
        kube.slow_deletion = True
        provider = kube.apply(enableInTreeAutoscaling=True)
        evicted, leaving, _ = await running(kube, provider, 3)
        kube.delete(evicted.name)
        await provider.terminate([evicted, leaving])
        assert (kube.replicas("small"), to_delete(kube)) == (1, pods_of([evicted, leaving]))


class TestOtherPeoplesPods:
    async def test_are_adopted_under_their_names(self, kube):
        provider = kube.apply(group(replicas=2))
        kube.settle()
        leaving, staying = await live(provider)
        assert set(ids([leaving, staying])) == kube.names()
        await provider.terminate([leaving])
        kube.settle()
        assert (kube.replicas("small"), kube.names()) == (1, {staying.name})

    @pytest.mark.parametrize("operator_first", [True, False])
    async def test_for_min_replicas_are_not_bought_again(self, kube, operator_first):
        provider = kube.apply(group(minReplicas=2))
        if operator_first:
            kube.settle(start=False)
        assert await live(provider) == []
        await running(kube, provider, 2)
        assert len(kube.created) == 2
        await running(kube, provider, 1)
        assert kube.replicas("small") == 3

    async def test_are_only_looked_at_in_shadow_mode(self, kube):
        kube.apply(group(replicas=2), enableInTreeAutoscaling=True)
        kube.settle()
        kube.edit(0, replicas=0)
        before = kube.cluster()
        assert set(ids(await live(kube.provider(shadow=True)))) == kube.names()
        assert kube.cluster() == before


class TestAnEdit:
    async def test_that_lowers_replicas_under_running_pods_is_undone(self, kube):
        provider = kube.apply(enableInTreeAutoscaling=True)
        instances = await running(kube, provider, 3)
        kube.edit(0, replicas=0)
        assert await live(provider) == instances
        assert kube.replicas("small") == 3

    @pytest.mark.parametrize("ledger", [None, "", "not base64!", "AAAA"])
    async def test_that_wipes_the_ledger_loses_no_pod(self, kube, ledger):
        provider = kube.apply()
        leaving, *staying = await running(kube, provider, 3)
        kube.server.call("PATCH", kube.path, {"metadata": {"annotations": {ANNOTATION: ledger}}})
        await provider.terminate([leaving])
        kube.settle()
        assert pods_of(await live(provider)) == kube.names() == pods_of(staying)

    async def test_that_deletes_a_group_leaves_its_pods_to_be_drained_and_removed(self, kube):
        provider = kube.apply(group("old"), group())
        old, new = await running(kube, provider, 2, "old"), await running(kube, provider, 1)
        kube.server.call("PATCH", kube.path, [{"op": "remove", "path": "/spec/workerGroupSpecs/0"}])
        assert ids(await live(provider)) == ids(old + new)
        await provider.terminate(old)
        await provider.instances()
        kube.settle()
        assert kube.names() == pods_of(new)


async def test_a_launch_stops_at_the_limits(kube, monkeypatch):
    monkeypatch.setattr(books, "MAX_PODS", 5)
    provider = kube.apply(group(maxReplicas=3), group("other"), group("off", suspend=True))
    with pytest.raises(ProviderError, match="suspended"):
        await launch(provider, 1, "off")
    assert [len(await launch(provider, 4, name)) for name in ("small", "other")] == [3, 2]
    for name in ("small", "other", "missing"):
        with pytest.raises(ProviderError) as refusal:
            await launch(provider, 1, name)
        assert refusal.value.kind == "quota"


async def test_an_attempt_repeated_after_its_nodes_ended_makes_nothing(kube):
    provider = kube.apply(enableInTreeAutoscaling=True)
    attempt = await attempt_for(provider, "small", 2)
    await provider.terminate(await provider.launch(attempt))
    assert [each.state for each in await provider.launch(attempt)] == ["gone", "gone"]
    assert kube.replicas("small") == 0


async def test_calls_at_the_same_time_share_one_patch(kube):
    provider = kube.apply()
    await asyncio.gather(*(launch(provider) for _ in range(8)))
    assert (kube.replicas("small"), kube.cluster()["metadata"]["generation"]) == (8, 2)


@pytest.mark.parametrize("indexing", [True, False])
class TestAReplicaOfSeveralHosts:
    async def two(self, kube, indexing):
        kube.indexing = indexing
        provider = kube.apply(group(numOfHosts=3))
        hosts = await running(kube, provider, 6)
        assert kube.replicas("small") == 2
        assert [len({each.group for each in some}) for some in (hosts[:3], hosts[3:], hosts)] == [1, 1, 2]
        return provider, hosts[:3], hosts[3:]

    async def test_goes_only_when_all_of_its_hosts_are_given_back(self, kube, indexing):
        provider, first, second = await self.two(kube, indexing)
        await provider.terminate(first[:1])
        assert (kube.replicas("small"), to_delete(kube)) == (2, set())
        await provider.terminate(first[1:])
        kube.settle()
        assert (kube.replicas("small"), kube.names()) == (1, pods_of(second))

    async def test_is_whole_again_after_losing_a_host(self, kube, indexing):
        provider, first, second = await self.two(kube, indexing)
        kube.evict(first[0].name)
        await provider.instances()
        kube.settle()
        hosts = await live(provider)
        mended = [each for each in hosts if each not in second]
        assert (len(mended), len({each.group for each in mended}), pods_of(hosts)) == (3, 1, kube.names())
        await provider.terminate(mended)
        kube.settle()
        assert (kube.most_replicas["small"], kube.names()) == (2, pods_of(second))

    async def test_fails_whole_if_one_host_cannot_start(self, kube, indexing):
        kube.indexing = indexing
        provider = kube.apply(group(numOfHosts=2))
        await launch(provider, 2)
        kube.settle(start=False)
        fine, stuck = kube.names()
        kube.start(fine)
        kube.stall(stuck, "InvalidImageName")
        assert [each.failure.code for each in await live(provider)] == ["InvalidImageName"] * 2
