"""Stands in for the KubeRay operator, and for the scheduler and kubelets that run its pods.

It follows the operator's `reconcilePods` where that touches workers: it counts terminating pods,
replaces ended ones, gives up a round at the first refusal, and deletes surplus pods of its own choice
unless `enableInTreeAutoscaling` is set. Nothing happens until a test calls a step.
"""

import random
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

from tests.kuberay.apiserver import Refused

REPLICA = "ray.io/worker-group-replica-name"


def name_of(pod):
    return pod["metadata"]["name"]


def ray_state(pod):
    return next(iter(pod["status"].get("containerStatuses", ())), {}).get("state", {})


def unhealthy(pod):
    exited = pod["spec"]["restartPolicy"] == "Never" and "terminated" in ray_state(pod)
    return exited or pod["status"]["phase"] in ("Failed", "Succeeded")


class GiveUp(Exception):
    """Ends a round, as an error does in the operator."""


class Operator:
    def __init__(self, server, namespace, name="example"):
        self.server, self.name = server, name
        self.path = f"/apis/ray.io/v1/namespaces/{namespace}/rayclusters/{name}"
        self.pods_path = f"/api/v1/namespaces/{namespace}/pods"
        self.indexing = True
        """The feature RayMultiHostIndexing, under which a replica's hosts are labelled and kept whole."""
        self.slow_deletion = False
        """Deleted pods stay terminating until `reap`."""
        self.ahead_s = 0
        """How far the tests' clock has moved. No test depends on how long its steps take."""
        self.created = {}
        """Every pod ever made, with `ahead_s` at the time."""
        self.picked = []
        """The pods that it deleted of its own choice."""
        self.most_replicas = defaultdict(int)
        self._random, self._began_s = random.Random(0), int(time.time())

    # What there is.

    def moment(self, ahead_s):
        return datetime.fromtimestamp(self._began_s + int(ahead_s), UTC)

    def cluster(self):
        return self.server.call("GET", self.path)

    def group(self, name):
        return next(each for each in self.cluster()["spec"]["workerGroupSpecs"] if each["groupName"] == name)

    def replicas(self, name):
        return self.group(name)["replicas"]

    def pods(self, group=None):
        selector = "ray.io/node-type=worker" + (f",ray.io/group={group}" if group else "")
        return self.server.call("GET", f"{self.pods_path}?labelSelector={selector}")["items"]

    def names(self, group=None):
        return {name_of(pod) for pod in self.pods(group)}

    def edit(self, index, **fields):
        """Someone else's change to a worker group."""
        path = f"/spec/workerGroupSpecs/{index}"
        patch = [{"op": "add", "path": f"{path}/{key}", "value": value} for key, value in fields.items()]
        self.server.call("PATCH", self.path, patch)

    # The operator.

    def look(self):
        return self.cluster(), self.pods()

    def reconcile(self, seen=None):
        """One round, on what `look` saw, which may be out of date. Returns whether it ran to its end."""
        cluster, pods = seen or self.look()
        failure = None
        try:
            for group in cluster["spec"]["workerGroupSpecs"]:
                name = group["groupName"]
                self.most_replicas[name] = max(self.most_replicas[name], group["replicas"])
                own = [pod for pod in pods if pod["metadata"]["labels"]["ray.io/group"] == name]
                self._reconcile_group(cluster, group, own)
        except GiveUp:
            return False
        except Refused as refused:
            failure = {"type": "ReplicaFailure", "status": "True", "reason": "FailedCreateWorkerPod"}
            failure["message"] = f"FailedCreateWorkerPod\n{refused}"
        status = {"conditions": [failure] if failure else [], "desiredWorkerReplicas": len(pods)}
        if status != cluster.get("status"):
            self.server.call("PATCH", f"{self.path}/status", {"status": status})
        return True

    def _reconcile_group(self, cluster, group, pods):
        if group.get("suspend"):
            self._delete_all(pods)
            return
        whole = self.indexing and group["numOfHosts"] > 1
        named = group.get("scaleStrategy", {}).get("workersToDelete", [])
        units = self._sound_replicas(group, pods, named) if whole else self._sound_pods(pods, named)
        wanted = min(max(group["replicas"], group["minReplicas"]), group["maxReplicas"])
        wanted *= 1 if whole else group["numOfHosts"]
        for _ in range(wanted - len(units)):
            labels = {REPLICA: f"{group['groupName']}-{self._random.getrandbits(20):05x}"} if whole else {}
            for _ in range(group["numOfHosts"] if whole else 1):
                self._create(group, labels)
        if len(units) > wanted and not cluster["spec"].get("enableInTreeAutoscaling"):
            for unit in self._random.sample(units, len(units) - wanted):
                self.picked += map(name_of, unit)
                self._delete_all(unit)

    def _sound_pods(self, pods, named):
        if self._delete_all([pod for pod in pods if unhealthy(pod)]):
            raise GiveUp
        deleted = {name for name in named if self.delete(name)}
        return [[pod] for pod in pods if name_of(pod) not in deleted]

    def _sound_replicas(self, group, pods, named):
        replicas = defaultdict(list)
        for pod in pods:
            replicas[pod["metadata"]["labels"][REPLICA]].append(pod)

        def unsound(hosts):
            return len(hosts) < group["numOfHosts"] or any(unhealthy(p) or name_of(p) in named for p in hosts)

        if self._delete_all([pod for hosts in replicas.values() if unsound(hosts) for pod in hosts]):
            raise GiveUp
        return list(replicas.values())

    def _create(self, group, labels):
        labels |= {
            "ray.io/cluster": self.name,
            "ray.io/node-type": "worker",
            "ray.io/group": group["groupName"],
        }
        metadata = {
            "name": f"{self.name}-{group['groupName']}-worker-{self._random.getrandbits(40):010x}",
            "labels": labels,
            "finalizers": ["example.com/kubelet"] if self.slow_deletion else [],
        }
        pod = self.server.call(
            "POST", self.pods_path, {"metadata": metadata, "spec": group["template"]["spec"]}
        )
        self.created[name_of(pod)] = self.ahead_s

    def _delete_all(self, pods):
        return [self.delete(name_of(pod)) for pod in pods]

    def delete(self, name):
        with suppress(Refused):
            return self.server.call("DELETE", f"{self.pods_path}/{name}")
        return None

    # The scheduler and the kubelets.

    def settle(self, start=True):
        """Let the operator finish, and start every new pod."""
        for _ in range(3):
            if self.reconcile():
                break
        for pod in self.pods() if start else ():
            if pod["status"]["phase"] == "Pending":
                self.start(name_of(pod))

    def reap(self):
        for pod in self.pods():
            if "deletionTimestamp" in pod["metadata"]:
                self.server.call(
                    "PATCH", f"{self.pods_path}/{name_of(pod)}", {"metadata": {"finalizers": None}}
                )

    def start(self, name, restarts=0):
        self._ray(name, "Running", {"running": {"startedAt": self._now()}}, restarts)

    def stall(self, name, reason):
        """It has a machine, but its container cannot be made."""
        self._ray(name, "Pending", {"waiting": {"reason": reason, "message": "no such image"}})

    def exit(self, name, code=0):
        self._ray(
            name, "Running", {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}
        )

    def evict(self, name):
        self._status(name, phase="Failed", reason="Evicted", message="The node was low on resource: memory.")

    def leave_unscheduled(self, name, reason="Unschedulable"):
        message = "0/3 nodes are available: 3 Insufficient cpu."
        condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
        self._status(name, conditions=[condition])

    def _ray(self, name, phase, state, restarts=0):
        container = {"name": "ray", "image": "ray", "imageID": "", "ready": False, "restartCount": restarts}
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self._now()}
        statuses = [container | {"state": state}]
        self._status(name, phase=phase, podIP="10.1.2.3", conditions=[scheduled], containerStatuses=statuses)

    def _status(self, name, **status):
        self.server.call("PATCH", f"{self.pods_path}/{name}/status", {"status": status})

    def _now(self):
        return self.moment(self.ahead_s).isoformat()
