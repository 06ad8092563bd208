"""End to end: the image's entry point, real Ray, a real API server, and pods that are real raylets."""

import os
from pathlib import Path

import psutil
import pytest

from tests.kuberay.manifests import DEPLOY, group
from tests.kuberay.operator import name_of
from tests.support.daemon import TIDEGATE, Daemon
from tests.support.ray_cluster import RayCluster, wait_for
from tidegate.events import ConfigRejected, DrainAccepted

pytestmark = pytest.mark.live


def test_a_task_leads_to_a_patch_a_pod_and_a_raylet_and_back_to_zero(kube, tmp_path):
    kube.apply(group(cpu=2, maxReplicas=0), autoscalerOptions={"idleTimeoutSeconds": 2})
    state = tmp_path / "state"

    def kubernetes_until(condition):
        def step():
            kube.settle(start=False)
            for name in [name_of(pod) for pod in kube.pods() if pod["status"]["phase"] == "Pending"]:
                kube.start(name)
                ray.add_node({"CPU": 2}, instance=name, node_type="small")
            return condition()

        wait_for(step)

    with RayCluster() as ray, ray.driver() as driver:
        variables = {
            "PATH": f"{Path(TIDEGATE).parent}:{os.environ['PATH']}",
            "KUBECONFIG": str(kube.kubeconfig),
            "RAY_CLUSTER_NAME": "example",
            "TIDEGATE_STATE_DIR": str(state),
            "TIDEGATE_RAY_ADDRESS": ray.address,
        }
        daemon = Daemon("", state, env=ray.env | variables)
        daemon._command = [DEPLOY / "entrypoint", "kuberay-autoscaler", "--cluster-name", "example"]
        with daemon:
            daemon.wait_until_scaling()
            driver.run("refs = [hold.options(num_cpus=2).remote() for _ in range(2)]")
            kube.edit(0, minReplicas=5)
            wait_for(lambda: daemon.events(ConfigRejected))
            kube.edit(0, minReplicas=0, maxReplicas=5)
            kubernetes_until(lambda: driver.running() == 2)
            assert {node.instance for node in ray.nodes()} == kube.names()

            [first] = psutil.Process(daemon.process.pid).children()
            first.kill()
            daemon.wait_until_scaling(times=2)
            driver.release()
            driver.run("ray.get(refs); del refs")
            kubernetes_until(lambda: not kube.names())
            assert len(daemon.events(DrainAccepted)) == 2
            assert (daemon.stop(), daemon.servers()) == (0, [])
        assert (ray.nodes(), kube.replicas("small"), kube.picked) == ([], 0, [])
        assert (kube.most_replicas["small"], len(kube.created)) == (2, 2)
