"""The fields of a RayCluster and of a pod that scaling depends on."""

from datetime import datetime
from typing import Final

from msgspec import Struct, field

UNBOUNDED: Final = 2**31 - 1
"""KubeRay's default for `maxReplicas`."""

REPLICA_LABELS: Final = ("ray.io/worker-group-replica-name", "replicaIndex")
"""What the hosts of one replica share: the operator's label, else that of GKE's TPU webhook."""


class Object(Struct, frozen=True, kw_only=True, rename="camel"):
    """Part of a Kubernetes object. Fields that are not named are skipped."""


class Metadata(Object, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    generation: int = 0
    labels: dict[str, str] = {}
    annotations: dict[str, str] | None = None
    creation_timestamp: datetime
    deletion_timestamp: datetime | None = None


class Condition(Object, frozen=True, kw_only=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Status(Object, frozen=True, kw_only=True):
    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str, status: str = "True") -> Condition | None:
        return next((each for each in self.conditions if (each.type, each.status) == (kind, status)), None)


class ScaleStrategy(Object, frozen=True, kw_only=True):
    workers_to_delete: list[str] | None = None


class WorkerGroup(Object, frozen=True, kw_only=True):
    group_name: str
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = UNBOUNDED
    num_of_hosts: int = 1
    suspend: bool = False
    scale_strategy: ScaleStrategy = ScaleStrategy()

    @property
    def hosts(self) -> int:
        return max(1, self.num_of_hosts)

    @property
    def to_delete(self) -> list[str]:
        return self.scale_strategy.workers_to_delete or []

    def within_bounds(self, replicas: int) -> int:
        """How many replicas the operator keeps when it is asked for so many."""
        return min(max(replicas, self.min_replicas), self.max_replicas)


class RayClusterSpec(Object, frozen=True, kw_only=True):
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    """Without it, the operator deletes pods of its own choice whenever a group has too many."""
    suspend: bool = False


class RayCluster(Object, frozen=True, kw_only=True):
    metadata: Metadata
    spec: RayClusterSpec
    status: Status = Status()


class Happening(Object, frozen=True, kw_only=True):
    """A container's waiting, running or ending."""

    reason: str = ""
    message: str = ""
    started_at: datetime | None = None
    exit_code: int = 0


class ContainerState(Object, frozen=True, kw_only=True):
    waiting: Happening | None = None
    running: Happening | None = None
    terminated: Happening | None = None


class ContainerStatus(Object, frozen=True, kw_only=True):
    name: str
    state: ContainerState = ContainerState()
    restart_count: int = 0


class PodStatus(Status, frozen=True, kw_only=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    address: str = field(default="", name="podIP")
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Container(Object, frozen=True, kw_only=True):
    name: str


class PodSpec(Object, frozen=True, kw_only=True):
    containers: tuple[Container, ...]
    restart_policy: str = "Always"


class Pod(Object, frozen=True, kw_only=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def group(self) -> str:
        return self.metadata.labels.get("ray.io/group", "")

    @property
    def replica(self) -> str:
        labels = self.metadata.labels
        return next((labels[key] for key in REPLICA_LABELS if key in labels), "")

    @property
    def ray(self) -> ContainerStatus:
        """Ray runs in the first container."""
        name = self.spec.containers[0].name
        statuses = self.status.container_statuses
        return next((each for each in statuses if each.name == name), ContainerStatus(name=name))

    @property
    def started(self) -> bool:
        """Whether Ray runs in it, so that it may hold work."""
        return self.ray.state.running is not None

    @property
    def ending(self) -> bool:
        """Whether it is being deleted, or the operator is about to see to that."""
        return (
            self.metadata.deletion_timestamp is not None
            or self.status.phase in ("Failed", "Succeeded")
            or (self.spec.restart_policy == "Never" and self.ray.state.terminated is not None)
        )


class PodList(Object, frozen=True, kw_only=True):
    items: tuple[Pod, ...]


class Snapshot(Struct, frozen=True):
    """A RayCluster, then its worker pods."""

    cluster: RayCluster
    pods: tuple[Pod, ...]
    now_s: int
    """By the API server's clock, which also stamps the pods."""

    def age_s(self, moment: datetime | None) -> float:
        return self.now_s - moment.timestamp() if moment else 0
