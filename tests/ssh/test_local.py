import json
import os

import pytest

from tests.providers.contract import ProviderContract, Steps, attempt_for
from tests.support.daemon import Daemon
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.daemon.config import read
from tidegate.daemon.config.providers import LOCAL_TYPE
from tidegate.events import DrainRequested
from tidegate.events.errors import BadClusterFile
from tidegate.providers import create_provider
from tidegate.providers.base import ProviderError, Site

HEAD, A, B, C = (f"127.0.0.{number}" for number in range(1, 5))


def section(*hosts):
    return {"type": "local", "head_ip": HEAD, "worker_ips": hosts}


@pytest.fixture
def local(tmp_path, monkeypatch):
    """Gives the provider of a file with these hosts."""
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))

    def local(*hosts, **keys):
        path = tmp_path / "cluster.json"
        path.write_text(json.dumps({"cluster_name": "lab", "provider": section(*hosts), **keys}))
        return create_provider(read(path).spec, Site(tmp_path / "state", f"{HEAD}:6379", HEAD))

    return local


async def take(provider, count=1):
    return await provider.launch(await attempt_for(provider, LOCAL_TYPE, count))


class TestLocal(ProviderContract):
    node_type = LOCAL_TYPE

    @pytest.fixture
    def connect(self, local):
        return lambda: local(A, B, C)


async def test_with_every_host_taken_there_is_no_capacity(local):
    assert [each.id for each in await take(local(A), 2)] == [A]
    with pytest.raises(ProviderError) as raised:
        await take(local(A))
    assert raised.value.kind == "no_capacity"


async def test_two_attempts_never_share_a_host(local):
    first, second = [await attempt_for(local(A, B), LOCAL_TYPE) for _ in range(2)]
    assert first.reuse == second.reuse
    assert (len(await local(A, B).launch(first)), len(await local(A, B).launch(second))) == (1, 0)


async def test_a_host_that_was_given_back_is_tried_last(local):
    await local(A, B).terminate(await take(local(A, B)))
    assert await local(A, B).reusable(LOCAL_TYPE) == [B, A]


async def test_a_late_termination_leaves_the_hosts_next_life_alone(local):
    old = await take(local(A))
    await local(A).terminate(old)
    new = await take(local(A))
    await local(A).terminate(old)
    assert await local(A).instances() == new


async def test_a_name_is_resolved_since_raylets_report_addresses(local):
    (instance,) = await take(local("localhost"))
    assert (instance.id, instance.address) == ("localhost", "127.0.0.1")


async def test_hosts_are_taken_to_be_like_the_head(local):
    assert (await local(A).resources())[LOCAL_TYPE]["CPU"] == os.cpu_count()


def test_the_head_cannot_be_a_worker(local):
    with pytest.raises(BadClusterFile, match="is the head"):
        local(A, HEAD)


async def test_we_adopt_rays_hosts_and_ray_adopts_ours(local):
    from ray.autoscaler._private.local.node_provider import LocalNodeProvider

    workers = {"ray-node-type": "worker"}
    LocalNodeProvider(section(A, B, C), "lab").create_node({}, workers, 1)
    (adopted,) = await local(A, B, C).instances()
    assert (adopted.id, adopted.node_type, adopted.attempt) == (A, LOCAL_TYPE, "")
    await take(local(A, B, C))
    assert LocalNodeProvider(section(A, B, C), "lab").non_terminated_nodes(workers) == [A, B]


async def test_a_host_keeps_its_own_resources_and_is_set_up_each_time_it_is_taken(local, sshd):
    provider = local(
        A,
        auth=sshd.auth,
        auth_mode="disabled",
        setup_commands=["echo setup >> ~/trail"],
        worker_start_ray_commands=["echo ${RAY_OVERRIDE_RESOURCES-own} >> ~/trail"],
    )
    for _ in range(2):
        (instance,) = await take(provider)
        await provider.set_up(instance.node, instance, Steps())
        await provider.terminate([instance])
    assert (sshd.home(A) / "trail").read_text().split() == ["setup", "own"] * 2


@pytest.mark.live
def test_f24_a_change_of_hosts_retires_one_keeps_one_and_adds_one(sshd, tmp_path):
    path = tmp_path / "cluster.json"
    with RayCluster() as ray:

        def list_hosts(*hosts):
            start = (
                f"RAY_OVERRIDE_RESOURCES='{{\"CPU\": 1}}'; export RAY_OVERRIDE_RESOURCES; {ray.start_command}"
            )
            document = {"provider": section(*hosts), "auth": sshd.auth, "worker_start_ray_commands": [start]}
            path.write_text(json.dumps(document))

        def joined(*hosts):
            nodes = {node.instance: node.id for node in ray.nodes()}
            return nodes if nodes.keys() == set(hosts) else None

        list_hosts(A, B)
        with Daemon(path, tmp_path / "state", "--ray-address", ray.address, env=ray.env) as daemon:
            daemon.wait_until_scaling()
            before = wait_for(lambda: joined(A, B))
            list_hosts(B, C)
            assert wait_for(lambda: joined(B, C))[B] == before[B]
            assert [drain.reason for drain in daemon.events(DrainRequested)] == ["outdated"]


@pytest.mark.parametrize("head_ip", [None, 5])
def test_a_head_ip_that_is_no_text_is_named(local, head_ip):
    with pytest.raises(BadClusterFile, match=r"provider\.head_ip: Expected `str`"):
        local(provider=section(A) | {"head_ip": head_ip})
