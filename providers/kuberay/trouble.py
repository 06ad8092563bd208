"""Why a pod ended or will not start, and how long to wait before believing it."""

from typing import Final, NamedTuple

from tidegate.events import FailureKind
from tidegate.providers.kuberay.objects import Condition, Pod, RayCluster, Snapshot

REFUSED_PATIENCE_S: Final = 15
"""A pod over quota may only be waiting for others to finish terminating."""
IMAGE_PATIENCE_S: Final = 60

HOPELESS: Final = frozenset({"InvalidImageName", "ErrImageNeverPull"})
STUCK: Final = frozenset(
    {"ErrImagePull", "ImagePullBackOff", "CreateContainerConfigError", "CreateContainerError"}
)


class Trouble(NamedTuple):
    kind: FailureKind
    code: str
    text: str


def refusal(cluster: RayCluster) -> Condition | None:
    """The operator's word that Kubernetes refuses it a worker pod. It then gives up on later groups."""
    failure = cluster.status.condition("ReplicaFailure")
    return failure if failure and failure.reason == "FailedCreateWorkerPod" else None


def why_not_created(refused: Condition | None, waited_s: float, timeout_s: float) -> Trouble | None:
    if refused and waited_s >= min(REFUSED_PATIENCE_S, timeout_s):
        if "exceeded quota" in refused.message:
            return Trouble("quota", "ExceededQuota", refused.message)
        return Trouble("bad_config", refused.reason, refused.message)
    if waited_s >= timeout_s:
        return Trouble("no_capacity", "PodNotCreated", "The KubeRay operator made no pod: see its log.")
    return None


def why_not_started(pod: Pod, snapshot: Snapshot, timeout_s: float) -> Trouble | None:
    """`timeout_s` is the time that a node autoscaler, or a queue, gets to make room."""
    if pod.status.phase != "Pending":
        return None
    if unplaced := pod.status.condition("PodScheduled", "False"):
        if snapshot.age_s(pod.metadata.creation_timestamp) < timeout_s:
            return None
        kind: FailureKind = "quota" if unplaced.reason == "SchedulingGated" else "no_capacity"
        return Trouble(kind, unplaced.reason, f"{pod.name}: {unplaced.message}")
    placed = pod.status.condition("PodScheduled")
    overdue = placed and snapshot.age_s(placed.last_transition_time) >= min(IMAGE_PATIENCE_S, timeout_s)
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        waiting = container.state.waiting
        if waiting and (waiting.reason in HOPELESS or (overdue and waiting.reason in STUCK)):
            return Trouble("bad_config", waiting.reason, f"{pod.name}: {waiting.message}")
    return None


def why_ended(pod: Pod) -> Trouble | None:
    if disruption := pod.status.condition("DisruptionTarget"):
        return Trouble("interrupted", disruption.reason, f"{pod.name}: {disruption.message}")
    if pod.status.reason:
        return Trouble("interrupted", pod.status.reason, f"{pod.name}: {pod.status.message}")
    ended = pod.ray.state.terminated
    if ended and ended.exit_code:
        return Trouble("setup", ended.reason, f"{pod.name}: Ray's container exited with {ended.exit_code}")
    return None
