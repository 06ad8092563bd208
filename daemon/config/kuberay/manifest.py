"""The keys of a RayCluster that are read, with KubeRay's defaults."""

from typing import Annotated, Any, Final, Literal

from msgspec import Meta, Struct

from tidegate.daemon.config import schema
from tidegate.daemon.config.document import parse
from tidegate.events.errors import BadClusterFile
from tidegate.providers.kuberay.objects import UNBOUNDED
from tidegate.providers.kuberay.provider import PENDING_TIMEOUT_S

SETTINGS_ANNOTATION: Final = "tidegate/settings"
SETTINGS_PATH: Final = f"metadata.annotations.{SETTINGS_ANNOTATION}"

Count = Annotated[int, Meta(ge=0, le=UNBOUNDED)]
Name = Annotated[str, Meta(min_length=1, max_length=253)]


class Settings(schema.Settings, frozen=True):
    """Ours, as YAML in an annotation."""

    pending_timeout_s: Annotated[float, Meta(ge=1, le=1e6)] = PENDING_TIMEOUT_S


class Section(Struct, frozen=True, kw_only=True, rename="camel"):
    """Keys that are not named are Kubernetes's business."""


class Metadata(Section, frozen=True, kw_only=True):
    name: Name
    namespace: str = ""
    annotations: dict[str, Any] = {}


class Variable(Section, frozen=True, kw_only=True):
    name: str
    value: Any = ""


class ContainerResources(Section, frozen=True, kw_only=True):
    limits: dict[str, Any] = {}
    requests: dict[str, Any] = {}


class Container(Section, frozen=True, kw_only=True):
    resources: ContainerResources = ContainerResources()
    env: tuple[Variable, ...] = ()


class PodSpec(Section, frozen=True, kw_only=True):
    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    node_selector: dict[str, Any] = {}


class Template(Section, frozen=True, kw_only=True):
    spec: PodSpec


class GroupSection(Section, frozen=True, kw_only=True):
    template: Template
    ray_start_params: dict[str, Any] = {}
    resources: dict[str, Any] = {}
    labels: dict[str, str] = {}

    @property
    def ray(self) -> Container:
        return self.template.spec.containers[0]


class WorkerSection(GroupSection, frozen=True, kw_only=True):
    group_name: Name
    replicas: int = 0
    min_replicas: Count = 0
    max_replicas: Count = UNBOUNDED
    num_of_hosts: Count = 1
    idle_timeout_seconds: Count | None = None
    priority: Annotated[int, Meta(ge=-UNBOUNDED, le=UNBOUNDED)] = 0
    suspend: bool = False


class AutoscalerOptions(Section, frozen=True, kw_only=True):
    idle_timeout_seconds: Count = 60
    upscaling_mode: Literal["Default", "Aggressive", "Conservative"] = "Default"
    image: str = ""
    version: str = ""


class ClusterSection(Section, frozen=True, kw_only=True):
    head_group_spec: GroupSection
    worker_group_specs: tuple[WorkerSection, ...] = ()
    autoscaler_options: AutoscalerOptions = AutoscalerOptions()
    enable_in_tree_autoscaling: bool = False


def settings_of(metadata: Metadata) -> Settings:
    text = schema.convert(metadata.annotations.get(SETTINGS_ANNOTATION, ""), str, SETTINGS_PATH)
    if not any(line.partition("#")[0].strip() for line in text.splitlines()):
        return Settings()
    try:
        values = parse(text.encode(), [])[0]
    except BadClusterFile as error:
        cause = str(error) if "YAML" in str(error) else "expected lines such as `max_price_per_hour: 40`"
        raise BadClusterFile(f"{SETTINGS_PATH}: {cause}") from None
    return schema.convert(without_nulls(values), Settings, SETTINGS_PATH)


def without_nulls(value: Any) -> Any:
    """To Kubernetes, a key with no value is no key."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value
