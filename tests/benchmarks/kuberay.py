"""CPU time per call of this provider and of Ray's own, on one real API server. Prints a table."""

import asyncio
import logging
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest.mock import Mock

import requests
from ray.autoscaler.v2.instance_manager.cloud_providers.kuberay.cloud_provider import KubeRayProvider

from tests.kuberay.apiserver import ApiServer
from tests.kuberay.conftest import Kube
from tests.kuberay.manifests import group
from tests.kuberay.steps import launch

SIZES = (10, 100, 1_000)
REPEATS = 7


class RaysClient:
    """Ray's own makes the same calls to `requests`, but only from inside a pod."""

    def __init__(self, kube):
        self._kube = kube

    def _call(self, method, path, **options):
        kube = self._kube
        root = "api/v1" if path.startswith("pods") else "apis/ray.io/v1"
        headers = {"Authorization": f"Bearer {kube.token}", "Content-Type": "application/json-patch+json"}
        url = f"{kube.server.url}/{root}/namespaces/{kube.namespace}/{path}"
        response = requests.request(
            method, url, headers=headers, verify=kube.server.folder / "ca.pem", **options
        )
        response.raise_for_status()
        return response.json()

    def get(self, path):
        return self._call("GET", path)

    def patch(self, path, payload, content_type=None):
        return self._call("PATCH", path, json=payload)


async def cpu_ms(call):
    times = []
    for _ in range(REPEATS):
        began = time.process_time()
        if asyncio.iscoroutine(result := call()):
            await result
        times.append(time.process_time() - began)
    return statistics.median(times) * 1000


async def measure(kube, size):
    os.environ["KUBECONFIG"] = str(kube.kubeconfig)
    ours = kube.apply(group(maxReplicas=size + 100), enableInTreeAutoscaling=True)
    rays = KubeRayProvider("example", {"namespace": kube.namespace}, Mock(), RaysClient(kube))
    await launch(ours, size)
    kube.settle()
    assert len(await ours.instances()) == len(rays.get_non_terminated()) == size
    pairs = [
        (ours.instances, rays.get_non_terminated),
        (lambda: launch(ours), lambda: rays.launch({"small": 1}, os.urandom(4).hex())),
    ]
    cells = [f"{await cpu_ms(mine):.0f} ms / {await cpu_ms(theirs):.0f} ms" for mine, theirs in pairs]
    assert kube.replicas("small") == size + 2 * REPEATS
    print(f"| {size:,} | {' | '.join(cells)} |")


def main():
    logging.disable()
    print("| Pods | Listing, ours / Ray's | Launch, ours / Ray's |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, ApiServer(Path(folder)) as server:
        for size in SIZES:
            asyncio.run(measure(Kube(server, Path(tempfile.mkdtemp(dir=folder))), size))


if __name__ == "__main__":
    main()
