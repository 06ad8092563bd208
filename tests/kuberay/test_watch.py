"""Edits of the live RayCluster are noticed: by a watch, or by polling under KubeRay's own Role."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.providers.contract import eventually
from tests.support.ray_cluster import wait_for
from tidegate.daemon.config.kuberay import follow, live
from tidegate.providers.base import ProviderError
from tidegate.providers.kuberay import api, watch
from tidegate.providers.kuberay.api import Api
from tidegate.providers.kuberay.objects import Metadata


def watched(seen=None):
    """What one watch gives, or the code that it is refused with."""
    try:
        return Api("example", "").next_version(seen)
    except ProviderError as error:
        return error.code


@pytest.fixture(autouse=True)
def first_version(kube):
    """A server that has just started refuses watches for a moment."""
    kube.apply()
    wait_for(lambda: isinstance(watched(), Metadata))
    return watched()


@asynccontextmanager
async def following(kube):
    """Gives a function that waits until a reader, which reads only when told to, sees this limit."""
    told = asyncio.Event()

    async def sees(max_workers):
        async def read():
            await told.wait()
            told.clear()
            return (await live(kube.config)).cluster.max_workers == max_workers

        await eventually(read)

    task = asyncio.create_task(follow(kube.config, told.set))
    try:
        yield sees
    finally:
        task.cancel()


async def test_under_the_shipped_role_each_edit_is_told_without_polling(kube, monkeypatch):
    monkeypatch.setattr(watch, "POLL_S", 3600)
    monkeypatch.setattr(api, "WATCH_S", 3600)
    async with following(kube) as sees:
        await sees(10)
        for limit in (3, 4):
            kube.edit(0, maxReplicas=limit)
            await sees(limit)


def test_a_watch_ends_and_the_next_misses_nothing_though_history_has_expired(
    kube, first_version, monkeypatch
):
    monkeypatch.setattr(api, "WATCH_S", 1)
    kube.reconcile()  # A new status is no edit.
    assert watched(first_version) is first_version
    kube.edit(0, maxReplicas=3)
    kube.server.compact()
    wait_for(lambda: watched(first_version).generation == first_version.generation + 1)


@pytest.mark.parametrize(("code", "kind"), [("Forbidden", "auth"), ("ProtocolError", "unknown")])
async def test_polling_stands_in_for_a_watch_that_fails_until_one_works(kube, monkeypatch, code, kind):
    def refuse(*_):
        raise ProviderError(kind, code)

    monkeypatch.setattr(watch, "POLL_S", 0.01)
    monkeypatch.setattr(watch, "POLLS_WHEN_FORBIDDEN", 3)
    monkeypatch.setattr(watch, "WATCH_RATE", watch.Rate(burst=1, per_s=100))
    async with following(kube) as sees:
        with monkeypatch.context() as broken:
            broken.setattr(Api, "next_version", refuse)
            kube.edit(0, maxReplicas=3)
            await sees(3)
        kube.edit(0, maxReplicas=4)
        await sees(4)


def test_a_role_like_kuberays_forbids_the_watch_and_nothing_else(kube):
    role = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{kube.namespace}/roles/tidegate"
    kube.server.call("PATCH", role, [{"op": "add", "path": "/rules/0/verbs", "value": ["get", "patch"]}])
    wait_for(lambda: watched() == "Forbidden")
    assert Api("example", "").manifest()["metadata"]["name"] == "example"
