"""Ray's own providers and ours on the same fake cloud: each takes over what the other made."""

import json
import subprocess
import sys

import pytest
import yaml
from ray.autoscaler._private.aws import utils
from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
from ray.autoscaler._private.gcp.node import GCPCompute, GCPNodeType
from ray.autoscaler._private.util import hash_launch_conf, prepare_config, validate_config

from tests.providers.clouds import launch, provider_for
from tests.providers.contract import Steps, ids
from tests.providers.files import cluster_file, provider_of
from tests.support import fake_gce
from tests.support.data import REPO
from tests.support.fake_ec2 import IMAGE

WORKERS = {"ray-node-type": "worker"}


def rays_tags(node_config, auth):
    return WORKERS | {
        "ray-node-name": "ray-demo-worker",
        "ray-user-node-type": "small",
        "ray-node-status": "up-to-date",
        "ray-launch-config": hash_launch_conf(node_config, auth),
        "ray-runtime-config": "theirs",
    }


@pytest.fixture(autouse=True)
def rays_clients_are_for_one_cloud():
    utils.resource_cache.cache_clear()
    utils.client_cache.cache_clear()


async def test_rays_aws_provider_lists_stops_and_reuses_our_workers(ec2, sshd, tmp_path):
    ours = provider_of(cluster_file(tmp_path, ec2, auth=sshd.auth))
    (instance,) = await launch(ours)
    await ours.set_up("n1", instance, Steps())

    rays = AWSNodeProvider(ec2.provider | {"cache_stopped_nodes": True}, "demo")
    assert rays.non_terminated_nodes(WORKERS) == [instance.id]
    assert rays.internal_ip(instance.id) == instance.address
    tags = rays_tags(ec2.node_config(), sshd.auth)
    assert tags.items() - rays.node_tags(instance.id).items() == {("ray-runtime-config", "theirs")}
    rays.terminate_nodes([instance.id])
    assert list(rays.create_node(ec2.node_config(), tags, 1)) == [instance.id]


async def test_we_adopt_stop_and_reuse_the_workers_of_rays_aws_provider(ec2, sshd, tmp_path):
    rays = AWSNodeProvider(ec2.provider, "demo")
    (worker,) = rays.create_node(ec2.node_config(), rays_tags(ec2.node_config(), sshd.auth), 1)
    (head,) = rays.create_node(ec2.node_config(), {"ray-node-type": "head"}, 1)

    keys = {"auth": sshd.auth, "setup_commands": ["exit 1"]}
    ours = provider_of(cluster_file(tmp_path, ec2, {"cache_stopped_nodes": True}, **keys))
    (found,) = await ours.instances()
    assert (found.id, found.node_type, found.state, found.attempt) == (worker, "small", "running", "")
    await ours.set_up("n1", found, progress := Steps())  # As after `ray up`: Ray has done its set-up.
    assert [step.kind for step in progress.steps] == ["connect", "start"]
    assert ec2.calls["DescribeInstances"] == 1
    await ours.terminate([found])
    assert ec2.states() == {worker: "stopped", head: "running"}
    assert ids(await launch(ours)) == [worker]


async def test_resources_are_those_that_ray_fills_in(ec2, tmp_path):
    machines = ["m5.large", "r8g.xlarge", "g4dn.12xlarge", "p4d.24xlarge", "g6f.large", "inf2.24xlarge"]
    configs = {"head": {"InstanceType": "m5.large"}} | {name: {"InstanceType": name} for name in machines}
    types = {name: {"node_config": config} for name, config in configs.items()}
    file = {"provider": ec2.provider, "head_node_type": "head", "available_node_types": types}
    filled = AWSNodeProvider.fillout_available_node_types_resources(file)["available_node_types"]
    ours = provider_for(ec2, tmp_path, configs | {"misspelt": {"InstanceType": "m5.larg"}})
    assert await ours.resources() == {name: each["resources"] for name, each in filled.items()}


async def test_rays_gcp_provider_and_ours_list_each_others_workers(gce, tmp_path):
    from google.oauth2.credentials import Credentials
    from googleapiclient.discovery import build

    options = {"api_endpoint": f"{gce.url}/compute/v1/"}
    api = build("compute", "v1", credentials=Credentials(fake_gce.TOKEN), client_options=options)
    rays = GCPCompute(api, fake_gce.PROJECT, fake_gce.ZONE, "demo")
    _, theirs = rays.create_instance(gce.node_config(), rays_tags(gce.node_config(), {}))
    ours = provider_of(cluster_file(tmp_path, gce))
    await launch(ours)

    listed = {(node["name"], node.get_internal_ip()) for node in rays.list_instances(WORKERS)}
    instances = await ours.instances()
    assert {(each.id, each.address) for each in instances} == listed
    assert {(each.id == theirs, not each.attempt) for each in instances} == {(True, True), (False, False)}
    assert {GCPNodeType.name_to_type(each.id) for each in instances} == {GCPNodeType.COMPUTE}


def example(name):
    config = yaml.safe_load((REPO / "deploy" / "examples" / name).read_text())
    validate_config(config := prepare_config(config | {"file_mounts": {}}))
    return config


async def launches_every_worker_type(config, cloud, directory):
    (file := directory / "ray_bootstrap_config.yaml").write_text(json.dumps(config))
    provider = provider_of(file)
    workers = config["available_node_types"].keys() - {"head"}
    for node_type in workers:
        await launch(provider, node_type)
    assert len(cloud.live()) == len(workers)


async def test_the_aws_example_launches_once_ray_up_has_prepared_it(ec2, sshd, tmp_path):
    config = example("aws.yaml")
    config["auth"] = sshd.auth
    config["provider"] |= {"region": "us-east-1", "availability_zone": "us-east-1a,us-east-1b"}
    ec2.client.create_key_pair(KeyName="key")
    ec2.direct("iam").create_instance_profile(InstanceProfileName="head")
    for node_type in config["available_node_types"].values():
        node_type["node_config"] |= {"KeyName": "key", "ImageId": IMAGE}
    config["available_node_types"]["head"]["node_config"]["IamInstanceProfile"] = {"Name": "head"}
    await launches_every_worker_type(AWSNodeProvider.bootstrap_config(config), ec2, tmp_path)


async def test_the_gcp_example_launches_once_it_has_a_network(gce, tmp_path):
    config = example("gcp.yaml")
    config["provider"]["gcp_credentials"] = gce.provider["gcp_credentials"]
    for node_type in config["available_node_types"].values():
        node_type["node_config"] = gce.node_config() | node_type["node_config"]
    await launches_every_worker_type(config, gce, tmp_path)


SDKS_LOADED = """
import asyncio, pathlib, sys
import tidegate.daemon.cli.run
from tests.providers.files import provider_of

def show():
    print([sdk for sdk in ("botocore", "google.auth", "google.cloud.compute_v1") if sdk in sys.modules])

async def use(provider):
    await asyncio.gather(provider.instances(), provider.resources(), provider.prices())

provider = provider_of(pathlib.Path(sys.argv[1]))
show()
asyncio.run(use(provider))
show()
"""


@pytest.mark.parametrize(
    ("cloud", "sdks"), [("ec2", ["botocore"]), ("gce", ["google.auth", "google.cloud.compute_v1"])]
)
def test_a_cluster_loads_only_its_own_sdk_and_only_when_it_calls(request, tmp_path, cloud, sdks):
    file = cluster_file(tmp_path, request.getfixturevalue(cloud))
    shown = subprocess.check_output([sys.executable, "-c", SDKS_LOADED, file], cwd=REPO, text=True)
    assert shown.splitlines() == ["[]", str(sdks)]
