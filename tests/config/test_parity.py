"""Real cluster files, read by us and by Ray's own loader. Their commands are never run."""

import csv
import json

import pytest
import yaml

from tests.config.conftest import aws
from tests.support.data import DATA, needs_data
from tidegate.daemon.config import read
from tidegate.daemon.config.cloud import consult
from tidegate.events.errors import BadClusterFile

FILES = DATA / "cluster-files"
REFUSED = {
    "aws-legacy-spot.yaml": "head_node, worker_nodes.*legacy format",
    "gcp-legacy-preemptible.yaml": "head_node, worker_nodes.*legacy format",
    "gcp-tpu-many-types.yaml": "TPU slices are not supported",
    "gcp-tpu-small.yaml": "TPU slices are not supported",
}


def accepted_on_aws():
    if not FILES.is_dir():
        return []
    rows = csv.DictReader((FILES / "index.tsv").read_text().splitlines(), delimiter="\t")
    return [row["file"] for row in rows if row["accepts_after_aws_resource_fill_in"] == "yes"]


def as_ray_reads(path):
    """What `ray up` makes of a file, short of preparing the cloud account."""
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler._private.util import prepare_config, validate_config

    prepared = prepare_config(yaml.safe_load(path.read_text()))
    if prepared["provider"]["type"] == "aws":
        prepared = AWSNodeProvider.fillout_available_node_types_resources(prepared)
    validate_config(prepared)
    return prepared


def assert_same(config, rays):
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig

    theirs = AutoscalingConfig.__new__(AutoscalingConfig)
    theirs._configs = rays  # Its constructor would merge `setup_commands` a second time.
    cluster = config.cluster
    assert (cluster.name, cluster.head_type) == (rays["cluster_name"], rays["head_node_type"])
    assert (cluster.max_workers, cluster.upscaling_speed) == (rays["max_workers"], rays["upscaling_speed"])
    assert list(cluster.node_types) == list(rays["available_node_types"])
    assert config.spec.file_mounts == rays["file_mounts"]
    for name, section in rays["available_node_types"].items():
        node_type, worker = cluster.node_types[name], config.spec.workers[name]
        assert node_type.min_workers == section["min_workers"]
        assert node_type.max_workers == section["max_workers"]
        assert node_type.idle_timeout_s == rays["idle_timeout_minutes"] * 60
        if cluster.provider != "local":
            assert node_type.resources == worker.resources == section["resources"]
        assert worker.node_config == section["node_config"]
        assert list(worker.initialization_commands) == theirs.get_initialization_commands(name)
        assert list(worker.setup_commands) == theirs.get_worker_setup_commands(name)
        assert list(worker.start_commands) == theirs.get_worker_start_ray_commands()
        docker = rays["docker"] | section.get("docker", {})
        assert bool(worker.docker) == bool(docker.get("container_name"))
        if worker.docker:
            assert worker.docker.image == docker.get("worker_image", docker.get("image"))
            options = docker.get("run_options", []) + docker.get("worker_run_options", [])
            assert list(worker.docker.run_options) == options


@pytest.fixture
def rays_catalog(ec2, monkeypatch):
    """Ray lists every instance type for every file, which takes moto seconds. Once is enough."""
    from ray.autoscaler._private.aws import node_provider

    types = node_provider.list_ec2_instances("us-west-2")
    monkeypatch.setattr(node_provider, "list_ec2_instances", lambda *_: types)


@needs_data
async def test_real_aws_files_and_their_bootstrap_forms_are_read_as_ray_reads_them(rays_catalog, write):
    names = accepted_on_aws()
    assert len(names) == 9
    for name in names:
        rays = as_ray_reads(FILES / name)
        assert_same((await consult(read(FILES / name)))[0], rays)
        bootstrap = read(write(json.dumps(rays | {"no_restart": False})))
        assert not bootstrap.leaves_room
        assert_same(bootstrap, rays)


@needs_data
@pytest.mark.parametrize("name", REFUSED)
def test_the_others_get_the_cause(name):
    with pytest.raises(BadClusterFile, match=REFUSED[name]):
        read(FILES / name)


@needs_data
async def test_a_gce_file_that_lacks_only_resources_gets_them_from_the_cloud(gce, write):
    document = yaml.safe_load((FILES / "gcp-plain-vms.yaml").read_text())
    config, _ = await consult(read(write(document | {"provider": gce.provider})))
    assert all(each.resources["CPU"] > 0 for each in config.cluster.node_types.values())


@pytest.mark.parametrize(
    "document",
    [
        {"cluster_name": "bare", "provider": {"type": "gcp", "availability_zone": "us-west1-a"}},
        {"cluster_name": "all", "provider": {"type": "local", "head_ip": "a", "worker_ips": ["b", "c"]}},
        {
            "cluster_name": "some",
            "provider": {"type": "local", "head_ip": "a", "worker_ips": ["b", "c"]},
            "min_workers": 1,
            "max_workers": 5,
            "setup_commands": ["one"],
        },
    ],
)
def test_defaults_are_rays(write, document):
    rays = as_ray_reads(write(document))
    assert_same(read(write(document)), rays)
    assert_same(read(write(json.dumps(rays | {"no_restart": False}))), rays)


def test_the_launch_hash_is_rays(write, tmp_path):
    from ray.autoscaler._private.util import hash_launch_conf

    (tmp_path / "key.pem").write_text("a key\n")
    auth = {"ssh_user": "ubuntu", "ssh_private_key": str(tmp_path / "key.pem")}
    node_config = {"InstanceType": "m5.large", "Tag": "é", "MaxPrice": 1e-05}
    spec = read(write(json.dumps(aws({"node_config": node_config}, auth=auth)))).spec
    assert spec.workers["small"].launch_hash == hash_launch_conf(node_config, auth)
