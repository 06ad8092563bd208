"""A RayCluster as a cluster file: a manifest, or the live resource that it names."""

import asyncio
from collections.abc import Callable
from typing import Any, Final, Never

from tidegate.daemon.config.kuberay.advice import advice, unready
from tidegate.daemon.config.kuberay.groups import HEAD_TYPE, node_types
from tidegate.daemon.config.kuberay.manifest import ClusterSection, Metadata, settings_of, without_nulls
from tidegate.daemon.config.model import Config
from tidegate.daemon.config.schema import convert
from tidegate.events import Cluster
from tidegate.events.errors import BadClusterFile
from tidegate.providers.kuberay.api import Api
from tidegate.providers.kuberay.watch import watch
from tidegate.providers.spec import ClusterSpec, WorkerSpec

CLUSTER_KEYS: Final = {"RayCluster": "", "RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}
"""Where in its `spec` each kind describes a cluster."""


def describe(documents: list[dict[str, Any]]) -> Config:
    """The one cluster among a manifest's documents. One without a `spec` only names a live resource."""
    document = without_nulls(_the_cluster(documents))
    metadata = convert(document.get("metadata", {}), Metadata, "metadata")
    settings = settings_of(metadata)
    spec, where = document.get("spec"), "spec"
    if key := CLUSTER_KEYS[document["kind"]]:
        spec, where = convert(spec, dict[str, Any], where).get(key), f"spec.{key}"
    if spec is None and not key:
        section, types = None, {}
    else:
        section = convert(spec, ClusterSection, where)
        types = node_types(section, settings, where)
    paced = section is not None and section.autoscaler_options.upscaling_mode == "Conservative"
    provider = {"namespace": metadata.namespace, "pending_timeout_s": settings.pending_timeout_s}
    return Config(
        cluster=Cluster(
            name=metadata.name,
            provider="kuberay",
            node_types=types,
            head_type=HEAD_TYPE,
            max_workers=sum(each.max_workers for each in types.values()),
            max_price_per_hour=settings.max_price_per_hour,
            upscaling_speed=1.0 if paced else None,
            join_timeout_s=settings.join_timeout_s,
        ),
        spec=ClusterSpec(
            name=metadata.name,
            provider={"type": "kuberay", **provider},
            workers={name: WorkerSpec(resources=t.resources, labels=t.labels) for name, t in types.items()},
            head_type=HEAD_TYPE,
        ),
        warnings=tuple(advice(metadata, settings, section, spec, where)),
        unready=tuple(unready(section, where)) if section else (),
    )


async def live(config: Config) -> Config:
    """What the API server has under a manifest's name and namespace. May raise `ProviderError`."""
    return describe([await asyncio.to_thread(_api(config).manifest)])


async def follow(config: Config, read_again: Callable[[], None]) -> Never:
    """Call back whenever `live` may give something new."""
    await watch(_api(config), read_again)


def _api(config: Config) -> Api:
    return Api(config.spec.name, config.spec.provider["namespace"])


def _the_cluster(documents: list[dict[str, Any]]) -> dict[str, Any]:
    objects = []
    for document in documents:  # `kubectl get -o yaml` wraps its objects in a list.
        listed = document.get("kind") == "List"
        objects += convert(document.get("items"), list[dict[str, Any]], "items") if listed else [document]
    clusters = [each for each in objects if str(each.get("kind")) in CLUSTER_KEYS]
    if len(clusters) == 1:
        return clusters[0]
    found = ", ".join(sorted({str(each["kind"]) for each in objects if "kind" in each})) or "nothing"
    cause = f"holds {len(clusters)}" if clusters else f"holds only {found}"
    raise BadClusterFile(f"kind: expected one RayCluster, RayJob or RayService, but the file {cause}")
