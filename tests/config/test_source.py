import asyncio

import pytest

from tests.config.conftest import aws
from tidegate.daemon.config import source
from tidegate.daemon.config.source import Source
from tidegate.events.errors import BadClusterFile, TidegateError
from tidegate.providers.base import Site


@pytest.fixture
def site(tmp_path, monkeypatch):
    for name in ("POLL_S", "SETTLE_S", "ASK_AGAIN_S"):
        monkeypatch.setattr(source, name, 0.01)
    return Site(tmp_path / "state", "127.0.0.1:6379", "127.0.0.1")


def bootstrap(small=None, **keys):
    return aws(small, **{"no_restart": False, **keys})


async def test_an_edit_a_broken_one_and_its_mending_are_each_heard_once(write, site):
    watched = Source(write(bootstrap()), site)
    await watched.load()
    changes = watched.changes()
    write(bootstrap(max_workers=20))
    edited = await anext(changes)
    assert edited.cluster.max_workers == 20

    write(bootstrap(max_workers="many"))
    assert "cluster.yaml: max_workers: expected a whole number" in str(await anext(changes))
    write(bootstrap()).unlink()
    assert "No such file" in str(await anext(changes))
    write(bootstrap(cluster_name="other"))
    assert "cluster_name: cannot change" in str(await anext(changes))
    write(bootstrap(provider={"type": "aws", "region": "eu-west-1"}))
    assert "provider.region: cannot change" in str(await anext(changes))
    write(bootstrap(max_workers=20))
    assert await anext(changes) == edited


async def test_f25_running_ray_up_again_changes_nothing(write, site):
    watched = Source(write(bootstrap()), site)
    await watched.load()
    change = asyncio.ensure_future(anext(watched.changes()))
    write(dict(reversed(bootstrap(no_restart=True).items())))
    watched.reload()
    await asyncio.sleep(0.1)
    write(bootstrap(max_workers=3))
    assert (await change).cluster.max_workers == 3


@pytest.mark.parametrize(
    ("edited", "outdates"),
    [
        (bootstrap({"node_config": {"InstanceType": "m6i.xlarge"}}), True),
        (bootstrap({"resources": {"CPU": 2}}), True),
        (bootstrap({"labels": {"a": "b"}}), True),
        (bootstrap(worker_setup_commands=["pip install more"]), True),
        (bootstrap(docker={"image": "ray", "container_name": "ray"}), True),
        (bootstrap(file_mounts={"~/code": "~/code"}), True),
        (bootstrap({"max_workers": 3, "min_workers": 1, "idle_timeout_s": 1}), False),
        (bootstrap(metadata={"tidegate": {"prices": {"small": 1}}}), False),
        (bootstrap(head_setup_commands=["more"]), False),
    ],
)
async def test_only_how_a_node_is_made_outdates_it(write, site, edited, outdates):
    before = (await Source(write(bootstrap()), site).load()).cluster
    after = (await Source(write(edited), site).load()).cluster
    assert before.digest_key == after.digest_key
    assert (before.node_types["small"].digest != after.node_types["small"].digest) == outdates


async def test_digests_depend_on_the_state_directorys_key(write, site, tmp_path):
    other = Site(tmp_path / "other", site.ray_address, site.head_ip)
    one, two = [(await Source(write(bootstrap()), each).load()).cluster for each in (site, other)]
    assert one.digest_key != two.digest_key
    assert one.node_types["small"].digest != two.node_types["small"].digest


async def test_a_cloud_that_was_away_is_asked_again_and_its_answer_outdates_nothing(write, site, ec2):
    ec2.fail("DescribeInstanceTypes", "Unavailable")
    watched = Source(write(aws({"resources": {"CPU": 3}}, provider=ec2.provider)), site)
    before = (await watched.load()).cluster.node_types["small"]
    after = (await anext(watched.changes())).cluster.node_types["small"]
    assert before.resources == {"CPU": 3}
    assert after.resources == {"CPU": 3, "memory": int(16 * 2**30 * 0.7)}
    assert before.digest == after.digest


async def test_a_type_added_to_the_bootstrap_file_by_hand_is_filled_in(write, site, ec2):
    config = await Source(write(bootstrap({"resources": {}}, provider=ec2.provider)), site).load()
    assert config.cluster.node_types["small"].resources["CPU"] == 4


async def test_an_edit_while_the_cloud_is_away_keeps_what_it_said(write, site, ec2):
    watched = Source(write(aws({"resources": {}}, provider=ec2.provider)), site)
    before = (await watched.load()).cluster.node_types["small"]
    ec2.fail("DescribeInstanceTypes", "Unavailable", times=100)
    write(aws({"resources": {}}, provider=ec2.provider, max_workers=20))
    assert (await anext(watched.changes())).cluster.node_types["small"].resources == before.resources


async def test_without_resources_an_absent_cloud_is_not_the_files_fault(write, site, ec2):
    ec2.fail("DescribeInstanceTypes", "Unavailable")
    with pytest.raises(TidegateError, match=r"small\.resources: missing, and the cloud could not") as raised:
        await Source(write(aws({"resources": {}}, provider=ec2.provider)), site).load()
    assert not isinstance(raised.value, BadClusterFile)
