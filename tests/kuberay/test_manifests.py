"""A RayCluster as a cluster file."""

import copy
import json
import subprocess

import pytest
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

from tests.kuberay.manifests import DEPLOY, group, manifest, template
from tests.support.daemon import TIDEGATE
from tidegate.daemon.config import read
from tidegate.daemon.config.kuberay import describe
from tidegate.events.errors import BadClusterFile


def on_tpus(accelerator, topology, chips=4):
    selector = {
        "cloud.google.com/gke-tpu-accelerator": accelerator,
        "cloud.google.com/gke-tpu-topology": topology,
    }
    return template({"cpu": "24", "google.com/tpu": str(chips)}, nodeSelector=selector)


TEMPLATES = [
    template({"cpu": "500m", "memory": "1.5Gi"}),
    template({"cpu": 8, "memory": "30G"}, {"cpu": 2, "memory": "8G"}),
    template(None, {"cpu": "2500m", "memory": "129e6"}),
    template({"memory": 2**31}, {"cpu": 0.25}),
    template({"cpu": "0", "memory": "512Mi"}, {"cpu": "1"}),
    template({"cpu": "7", "nvidia.com/gpu": 4}),
    template({"cpu": "7", "nvidia.com/gpu": "0"}, {"amd.com/gpu": "2"}),
    template({"cpu": "7", "nvidia.com/mig-1g.5gb": 1, "aws.amazon.com/neuroncore": 2}),
    template({"cpu": "4", "google.com/tpu": 1}),
    on_tpus("tpu-v4-podslice", "2x2x2"),
    on_tpus("tpu-v5-lite-podslice", "4x4"),
    on_tpus("tpu-v5-lite-device", "2x4", 8),
    on_tpus("tpu-v5p-slice", "2x2x4"),
    on_tpus("tpu-v6e-slice", "2x2", 0),
    on_tpus("tpu7x", "2x2x1"),
    on_tpus("tpu-of-the-future", "2x2"),
]
PARAMETERS = [
    {},
    {"num-cpus": "0"},
    {"num-cpus": "16", "num-gpus": "0", "memory": "1000000"},
    {"num-gpus": "3", "labels": "zone=a"},
    {"resources": '"{\\"ssd\\": 1, \\"licence\\": 5}"'},
    {"resources": '\'{"TPU": 2, "accelerator_type:A100": 1}\''},
]
FIELDS = [
    {},
    {"resources": {"CPU": "1500m", "memory": "2Gi", "ssd": "3"}},
    {"resources": {"GPU": "2", "TPU": "8"}},
    {"labels": {"ray.io/market-type": "spot", "zone": "a"}},
    {"numOfHosts": 4, "minReplicas": 1},
    {"idleTimeoutSeconds": 0, "priority": 7},
    {"idleTimeoutSeconds": 900, "minReplicas": 3, "maxReplicas": 2**31 - 1},
]
OPTIONS = [{}, {"upscalingMode": "Conservative"}, {"upscalingMode": "Aggressive", "idleTimeoutSeconds": 15}]


@pytest.mark.parametrize("pod", TEMPLATES)
def test_node_types_equal_those_of_rays_own_autoscaler(pod):
    choices = [(parameters, fields) for parameters in PARAMETERS for fields in FIELDS]
    groups = [group(f"g{n}", template=pod, rayStartParams=p, **f) for n, (p, f) in enumerate(choices)]
    document = manifest(*groups, autoscalerOptions=OPTIONS[TEMPLATES.index(pod) % len(OPTIONS)])
    document["metadata"]["namespace"] = "default"
    document["spec"]["headGroupSpec"] = {"template": pod, "rayStartParams": PARAMETERS[1]}
    rays, ours = _derive_autoscaling_config_from_ray_cr(copy.deepcopy(document)), describe([document]).cluster

    assert (ours.name, ours.head_type) == (rays["cluster_name"], rays["head_node_type"])
    assert (ours.max_workers, ours.upscaling_speed or 1000) == (rays["max_workers"], rays["upscaling_speed"])
    assert ours.node_types.keys() == rays["available_node_types"].keys()
    for name, theirs in rays["available_node_types"].items():
        mine = ours.node_types[name]
        for key in ("resources", "labels", "min_workers", "max_workers"):
            assert getattr(mine, key) == theirs[key], (name, key)
        assert mine.priority == theirs.get("priority", 0)
        if name != ours.head_type:
            assert mine.idle_timeout_s == theirs.get("idle_timeout_s", rays["idle_timeout_minutes"] * 60)


def small(*groups, **options):
    return describe([manifest(*groups, **options)]).cluster.node_types["small"]


def test_a_suspended_group_has_no_room():
    suspended = small(group(minReplicas=2, suspend=True))
    assert (suspended.min_workers, suspended.max_workers) == (0, 0)


def test_hosts_and_spot_machines_are_noticed():
    pod = template({"cpu": 1}, nodeSelector={"karpenter.sh/capacity-type": "spot"})
    assert (small(group(numOfHosts=4)).group_size, small(group(template=pod)).spot) == (4, True)


def test_settings_come_from_the_annotation():
    config = describe(
        [manifest(settings="prices: {small: 0.5}\nmax_price_per_hour: 9\npending_timeout_s: 20")]
    )
    assert (config.cluster.node_types["small"].price_per_hour, config.cluster.max_price_per_hour) == (0.5, 9)
    assert (config.spec.provider["pending_timeout_s"], config.warnings) == (20, ())
    assert describe([manifest(settings="# none yet\n")]) == describe([manifest()])


def test_the_same_cluster_in_other_wrappings_reads_the_same():
    plain = manifest(group(rayStartParams={"num-cpus": "2"}))
    loose = manifest(group(rayStartParams={"num-cpus": 2}, labels=None, resources=None))
    job = plain | {"kind": "RayJob", "spec": {"rayClusterSpec": plain["spec"]}}
    service = plain | {"kind": "RayService", "spec": {"rayClusterConfig": plain["spec"]}}
    for documents in ([loose], [job], [{"kind": "ConfigMap"}, service], [{"kind": "List", "items": [plain]}]):
        assert describe(documents) == describe([plain])


@pytest.mark.parametrize(
    ("documents", "message"),
    [
        ([{"kind": "Deployment"}], "kind: expected one RayCluster.*only Deployment"),
        ([manifest(), manifest()], "holds 2"),
        ([{"kind": "RayCluster"}], "metadata.name: missing"),
        ([manifest() | {"spec": {}}], "spec.headGroupSpec: missing"),
        ([manifest() | {"kind": "RayJob"}], "spec.rayClusterSpec: "),
        ([manifest(group(), group())], r"workerGroupSpecs\[1\].groupName: `small` is the name of another"),
        ([manifest(group(minReplicas=11))], "minReplicas: 11 is above `maxReplicas` of 10"),
        ([manifest(group(maxReplicas="many"))], r"\[0\].maxReplicas: expected a whole number"),
        ([manifest(group(template=template()))], "the CPUs of group `small` are unknown"),
        ([manifest(group(template={"spec": {"containers": []}}))], "template.spec.containers: "),
        ([manifest(group(cpu="4 cores"))], "limits.cpu: `4 cores` is not a quantity"),
        ([manifest(group(cpu="1e999999"))], "not a quantity"),
        ([manifest(group(cpu="NaN"))], "not a quantity"),
        ([manifest(group(rayStartParams={"memory": "4Gi"}))], "rayStartParams.memory: expected a whole"),
        ([manifest(group(rayStartParams={"resources": "ssd=1"}))], "resources: expected quoted JSON"),
        ([manifest(autoscalerOptions={"upscalingMode": "fast"})], "upscalingMode: there is no such choice"),
        ([manifest(settings="max_price: 3")], "tidegate/settings.max_price: unknown key"),
        ([manifest(settings="cheap")], "tidegate/settings: expected lines such as"),
        ([manifest(settings="prices: {")], "tidegate/settings: line .*not valid YAML"),
    ],
)
def test_a_bad_manifest_gets_its_key_and_cause(documents, message):
    with pytest.raises(BadClusterFile, match=message):
        describe(documents)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (manifest(enableInTreeAutoscaling=True), "KubeRay runs Ray's own autoscaler"),
        (manifest(headGroupSpec={"template": template()}), "no-monitor"),
        (manifest(headGroupSpec={"template": template()}), "RAY_enable_autoscaler_v2"),
        (manifest(group(maxReplica=3)), "did you mean `maxReplicas`"),
        (manifest(settings="prices: {smal: 1}"), "did you mean `small`"),
        (manifest(idleTerminationOptions={"timeoutSeconds": 5}), "never ends a whole cluster"),
        ({"kind": "RayCluster", "metadata": {"name": "example"}}, "known only to `run`"),
    ],
)
def test_what_will_not_work_as_meant_is_warned_of(document, words):
    assert any(words in warning for warning in describe([document]).all_warnings)


def test_what_only_running_needs_is_kept_from_plans():
    config = describe([manifest(enableInTreeAutoscaling=True)])
    assert (config.warnings, len(config.unready)) == ((), 1)


@pytest.mark.parametrize("name", ["raycluster.yaml", "raycluster-sidecar.yaml"])
def test_the_examples_are_valid_to_kubernetes_and_need_no_warning(kube, name):
    assert read(DEPLOY / name).all_warnings == ()
    spec = list(yaml.safe_load_all((DEPLOY / name).read_text()))[-1]["spec"]
    for each in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        pod = {"metadata": {"name": "trial"}, **each["template"]}
        kube.server.call("POST", f"{kube.pods_path}?dryRun=All&fieldValidation=Strict", pod)


def test_the_command_line_plans_for_a_manifest(tmp_path):
    demand = tmp_path / "demand.json"
    demand.write_text(json.dumps({"tasks": [{"resources": {"CPU": 1}, "count": 20}]}))
    command = [TIDEGATE, "plan", DEPLOY / "raycluster.yaml", demand, "--json"]
    plan = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert {each["type"] for each in plan["launch"]} == {"cpu"}
    assert plan["price_per_hour"] == pytest.approx(3 * 0.38)
