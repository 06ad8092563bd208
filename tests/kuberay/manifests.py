"""Small RayClusters for the tests."""

from pathlib import Path

DEPLOY = Path(__file__).parents[2] / "deploy/kuberay"


def template(limits=None, requests=None, **pod):
    resources = {key: value for key, value in {"limits": limits, "requests": requests}.items() if value}
    return {"spec": {"containers": [{"name": "ray", "image": "ray", "resources": resources}], **pod}}


def group(name="small", cpu=4, restart="Always", **fields):
    defaults = {"groupName": name, "minReplicas": 0, "maxReplicas": 10, "rayStartParams": {}}
    return defaults | {"template": template({"cpu": cpu}, restartPolicy=restart)} | fields


def manifest(*groups, settings=None, **spec):
    head = {"rayStartParams": {"num-cpus": "0", "no-monitor": "true"}, "template": template({"cpu": 1})}
    head["template"]["spec"]["containers"][0]["env"] = [{"name": "RAY_enable_autoscaler_v2", "value": "1"}]
    annotations = {"annotations": {"tidegate/settings": settings}} if settings else {}
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": "example", **annotations},
        "spec": {"headGroupSpec": head, "workerGroupSpecs": list(groups or [group()]), **spec},
    }
