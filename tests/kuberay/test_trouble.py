"""Pods that cannot start, and an API server that is in the way."""

import asyncio
import ssl
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPSConnection

import pytest
from kubernetes.config import incluster_config

from tests.kuberay.manifests import group, template
from tests.kuberay.steps import launch, listed, pods_of, running
from tests.providers.contract import attempt_for, ids, live
from tests.support.ray_cluster import wait_for
from tidegate.daemon.config.kuberay import live as live_config
from tidegate.events.private import PrivateFiles
from tidegate.providers.base import ProviderError
from tidegate.providers.kuberay import api as api_module
from tidegate.providers.kuberay.api import Api
from tidegate.providers.kuberay.provider import PENDING_TIMEOUT_S
from tidegate.providers.kuberay.trouble import IMAGE_PATIENCE_S, REFUSED_PATIENCE_S

FLOW_CONTROL = "/apis/flowcontrol.apiserver.k8s.io/v1"


@pytest.mark.parametrize(
    ("step", "reason", "patience_s", "kind", "words"),
    [
        ("leave_unscheduled", "Unschedulable", PENDING_TIMEOUT_S, "no_capacity", "Insufficient cpu"),
        ("leave_unscheduled", "SchedulingGated", PENDING_TIMEOUT_S, "quota", "example-small-worker"),
        ("stall", "ImagePullBackOff", IMAGE_PATIENCE_S, "bad_config", "no such image"),
    ],
)
async def test_a_stuck_pod_is_given_time_then_fails_and_is_taken_back(
    kube, step, reason, patience_s, kind, words
):
    provider = kube.apply()
    busy, [stuck] = await running(kube, provider, 2), await launch(provider)
    kube.settle(start=False)
    getattr(kube, step)(*kube.names() - pods_of(busy), reason)
    kube.ahead_s = patience_s - 30
    assert (await listed(provider, stuck)).failure is None
    kube.ahead_s = patience_s
    stuck = await listed(provider, stuck)
    assert (stuck.state, stuck.failure.kind, stuck.failure.code) == ("pending", kind, reason)
    assert words in PrivateFiles(kube.folder).tail(stuck.failure.note)
    await provider.terminate([stuck])
    kube.settle()
    assert (kube.replicas("small"), kube.names(), kube.picked) == (2, pods_of(busy), [])


async def test_a_slow_image_pull_is_no_failure(kube):
    provider = kube.apply(settings="pending_timeout_s: 10")
    await launch(provider, 2)
    kube.settle(start=False)
    pulling, waiting = kube.names()
    kube.stall(pulling, "ContainerCreating")
    kube.leave_unscheduled(waiting)
    kube.ahead_s = 10
    assert {each.name for each in await live(provider) if each.failure} == {waiting}


async def test_a_quota_fails_the_group_that_met_it_and_not_those_that_wait_behind(kube):
    provider = kube.apply(group(), group("later"))
    kube.limit_pods(2)
    await launch(provider, 3)
    await launch(provider, 1, "later")
    kube.settle()
    assert not any(each.failure for each in await live(provider))
    kube.ahead_s = REFUSED_PATIENCE_S
    [refused] = [each for each in await live(provider) if each.failure]
    assert (refused.node_type, refused.name, refused.failure.kind) == ("small", "", "quota")
    assert "exceeded quota: pods" in PrivateFiles(kube.folder).tail(refused.failure.note)
    await provider.terminate([refused])
    assert kube.replicas("small") == 2


async def test_one_groups_refusal_lets_the_operator_pick_no_busy_pod_of_another(kube):
    provider = kube.apply(group(), group("refused", template=template({"cpu": 1}, {"cpu": 2})))
    await launch(provider, 1, "refused")
    busy = await running(kube, provider, 2)
    cancelled = await launch(provider)
    seen = kube.look()
    await provider.terminate(cancelled)
    kube.reconcile(seen)
    kube.reconcile()
    await provider.instances()
    kube.settle()
    assert (kube.picked, kube.replicas("small"), kube.names()) == ([], 2, pods_of(busy))


async def test_a_pod_that_kubernetes_rejects_is_a_bad_configuration(kube):
    provider = kube.apply(group(template=template({"cpu": 1}, {"cpu": 2})))
    [node] = await launch(provider)
    kube.settle()
    kube.ahead_s = REFUSED_PATIENCE_S
    assert (await listed(provider, node)).failure.kind == "bad_config"


async def test_a_pod_that_is_never_made_fails(kube):
    provider = kube.apply()
    [node] = await launch(provider)
    kube.ahead_s = PENDING_TIMEOUT_S
    assert (await listed(provider, node)).failure.code == "PodNotCreated"


async def test_a_pod_whose_ray_crashes_says_so(kube):
    provider = kube.apply(group(restart="Never"))
    [node] = await running(kube, provider, 1)
    kube.exit(node.name, code=1)
    crashed = await listed(provider, node)
    assert (crashed.state, crashed.failure.kind) == ("gone", "setup")


def around_next_patch(monkeypatch, before=lambda: None, after=lambda: None):
    real = Api.patch

    def patch(api, operations):
        monkeypatch.setattr(Api, "patch", real)
        before()
        real(api, operations)
        after()

    monkeypatch.setattr(Api, "patch", patch)


async def test_a_lost_reply_scales_nothing_twice(kube, monkeypatch):
    def lose():
        raise ProviderError("unknown", "ReadTimeoutError")

    provider = kube.apply()
    attempt = await attempt_for(provider, "small", 3)
    around_next_patch(monkeypatch, after=lose)
    with pytest.raises(ProviderError):
        await provider.launch(attempt)
    first, *_ = await kube.provider().launch(attempt)
    assert kube.replicas("small") == 3
    kube.settle()
    around_next_patch(monkeypatch, after=lose)
    with pytest.raises(ProviderError):
        await provider.terminate([first])
    await provider.terminate([first])
    assert kube.replicas("small") == 2


async def test_an_edit_between_the_read_and_the_patch_is_kept_and_the_right_group_scales(kube, monkeypatch):
    provider = kube.apply()
    insert = [{"op": "add", "path": "/spec/workerGroupSpecs/0", "value": group("new")}]
    around_next_patch(monkeypatch, before=lambda: kube.server.call("PATCH", kube.path, insert))
    await launch(provider, 2)
    assert (kube.replicas("new"), kube.replicas("small")) == (0, 2)


async def test_someone_elses_annotation_survives_a_race(kube, monkeypatch):
    provider = kube.apply()
    edit = {"metadata": {"annotations": {"owner": "data"}}}
    around_next_patch(monkeypatch, before=lambda: kube.server.call("PATCH", kube.path, edit))
    await launch(provider)
    assert (kube.cluster()["metadata"]["annotations"]["owner"], kube.replicas("small")) == ("data", 1)


async def test_several_processes_at_once_scale_once_for_each_attempt(kube):
    provider = kube.apply()
    attempts = [await attempt_for(provider, "small", 2) for _ in range(3)]
    await asyncio.gather(*(kube.provider().launch(attempt) for attempt in attempts * 2))
    assert (kube.replicas("small"), len(await live(provider))) == (6, 6)


@contextmanager
def throttled(kube):
    """Give tidegate's account one seat in the server's flow control, and fill it with a slow request."""
    server, name = kube.server, kube.namespace
    seats = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    level = {"metadata": {"name": name}, "spec": {"type": "Limited", "limited": seats}}
    account = {"kind": "ServiceAccount", "serviceAccount": {"name": "tidegate", "namespace": name}}
    everything = {key: ["*"] for key in ("verbs", "apiGroups", "resources", "namespaces")}
    rules = [{"subjects": [account], "resourceRules": [everything]}]
    flow = {"matchingPrecedence": 500, "priorityLevelConfiguration": {"name": name}, "rules": rules}
    server.call("POST", f"{FLOW_CONTROL}/prioritylevelconfigurations", level)
    server.call("POST", f"{FLOW_CONTROL}/flowschemas", {"metadata": {"name": name}, "spec": flow})
    trust = ssl.create_default_context(cafile=server.folder / "ca.pem")
    headers = {"Authorization": f"Bearer {kube.token}", "Content-Type": "application/json-patch+json"}

    def seat_is_taken():
        slow = requests.enter_context(closing(HTTPSConnection("127.0.0.1", server.port, context=trust)))
        slow.request("PATCH", kube.path, headers=headers | {"Content-Length": "2"})
        return not server.answers(kube.path, kube.token)

    with ExitStack() as requests:
        wait_for(seat_is_taken)
        yield
        server.call("DELETE", f"{FLOW_CONTROL}/flowschemas/{name}")
        wait_for(lambda: server.answers(kube.path, kube.token))  # The seat is still taken.


async def test_throttling_is_told_apart_and_loses_nothing(kube):
    provider = kube.apply()
    busy, attempt = await running(kube, provider, 1), await attempt_for(provider, "small", 2)
    with throttled(kube):
        for call in (provider.launch(attempt), provider.instances(), provider.terminate(busy)):
            with pytest.raises(ProviderError) as refusal:
                await call
            assert (refusal.value.kind, refusal.value.code) == ("throttled", "TooManyRequests")
    await provider.launch(attempt)
    assert (kube.replicas("small"), len(await live(provider))) == (3, 3)


async def test_a_restart_of_the_server_with_its_history_expired_loses_nothing(kube, monkeypatch):
    provider = kube.apply()
    busy, attempt = await running(kube, provider, 2), await attempt_for(provider, "small", 2)
    kube.edit(0, maxReplicas=7)
    kube.server.compact()
    around_next_patch(monkeypatch, before=kube.server.kill)
    try:
        for call in (provider.launch(attempt), provider.instances(), live_config(kube.config)):
            with pytest.raises(ProviderError) as failure:
                await call
            assert failure.value.kind == "unknown"
    finally:
        kube.server.start()
    wait_for(lambda: kube.server.answers(kube.path, kube.token))
    new = await provider.launch(attempt)
    assert (kube.replicas("small"), ids(await live(provider))) == (4, ids([*busy, *new]))
    assert (await live_config(kube.config)).cluster.max_workers == 7


async def test_the_shipped_role_reaches_no_other_cluster(kube):
    kube.apply()
    with pytest.raises(ProviderError, match='"other" is forbidden') as refusal:
        Api("other", "").manifest()
    assert refusal.value.kind == "auth"


async def test_a_missing_cluster_or_credential_is_named(kube, monkeypatch):
    provider = kube.apply()
    kube.server.call("DELETE", kube.path)
    with pytest.raises(ProviderError, match='"example" not found'):
        await provider.instances()
    monkeypatch.setenv("KUBECONFIG", str(kube.folder / "missing"))
    with pytest.raises(ProviderError, match="no credentials for Kubernetes"):
        await provider.instances()


async def test_inside_a_pod_its_service_account_and_namespace_are_used(kube, monkeypatch):
    provider = kube.apply()
    (kube.folder / "token").write_text(kube.token)
    (kube.folder / "namespace").write_text(kube.namespace)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(kube.server.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(kube.folder / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(kube.server.folder / "ca.pem"))
    monkeypatch.setattr(api_module, "OWN_NAMESPACE", kube.folder / "namespace")
    await launch(provider, 2)
    assert kube.replicas("small") == 2
