import copy

import pytest
import yaml

from tests.support.fake_ec2 import ec2
from tests.support.fake_gce import gce
from tidegate.daemon.config import cloud

__all__ = ["ec2", "gce"]

AWS = {
    "cluster_name": "test",
    "provider": {"type": "aws", "region": "us-west-2"},
    "max_workers": 10,
    "head_node_type": "head",
    "available_node_types": {
        "head": {"node_config": {"InstanceType": "m5.large"}, "resources": {"CPU": 0}},
        "small": {"node_config": {"InstanceType": "m5.xlarge"}, "resources": {"CPU": 4}},
    },
    "head_start_ray_commands": ["ray start --head --no-monitor"],
}


def aws(small=None, without=(), **keys):
    """A good AWS file, with other keys at the top and in the type `small`."""
    document = copy.deepcopy(AWS) | keys
    if small:
        document["available_node_types"]["small"] |= small
    return {key: value for key, value in document.items() if key not in without}


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine the fake clouds can be slower than a user would wait."""
    monkeypatch.setattr(cloud, "PATIENCE_S", cloud.NEEDED_PATIENCE_S)


@pytest.fixture
def write(tmp_path):
    """Saves a document, text or bytes as the cluster file, and gives its path."""

    def write(content):
        if isinstance(content, dict):
            content = yaml.safe_dump(content, sort_keys=False)
        path = tmp_path / "cluster.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
