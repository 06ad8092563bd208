"""Every `node_config` of other people's cluster files makes a request that the cloud's own model accepts."""

import pytest
import yaml
from botocore.validate import validate_parameters

from tests.support.data import DATA, needs_data
from tidegate.providers.ec2.api import session
from tidegate.providers.ec2.request import run_request
from tidegate.providers.gce.request import instance_body

pytestmark = needs_data


def node_configs(pattern):
    files = [yaml.safe_load(path.read_text()) for path in sorted((DATA / "cluster-files").glob(pattern))]
    types = [each for file in files for each in file.get("available_node_types", {}).values()]
    return [each["node_config"] for each in types] + [
        f["worker_nodes"] for f in files if f.get("worker_nodes")
    ]


@pytest.mark.usefixtures("ec2")
def test_on_ec2():
    model = session().client("ec2", "us-east-1").meta.service_model.operation_model("RunInstances")
    configs = node_configs("aws-*.yaml")
    assert len(configs) > 20
    for config in configs:
        validate_parameters(
            run_request(config, "name", {}) | {"MinCount": 1, "MaxCount": 1}, model.input_shape
        )


def test_on_gce():
    from tidegate.providers.gce.sdk import Session

    configs = [config for config in node_configs("gcp-*.yaml") if "machineType" in config]
    assert len(configs) > 3
    for config in configs:
        parsed = Session.parse(instance_body(config, "us-central1-a", {}))
        assert parsed.machine_type.endswith(config["machineType"]) and parsed.disks[0].boot
