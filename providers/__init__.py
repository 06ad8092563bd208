"""Where machines come from. An adapter, and with it its SDK, is imported only when it is used."""

from importlib import import_module
from types import ModuleType
from typing import Final

from tidegate.providers.base import Provider, Site
from tidegate.providers.spec import ClusterSpec

ADAPTERS: Final = {
    "aws": "ec2",
    "gcp": "gce",
    "kuberay": "kuberay",
    "local": "local",
    "process": "process",
}
"""`provider.type` to the module whose `create(spec, site)` serves it."""


def adapter(provider_type: str) -> ModuleType:
    return import_module(f"{__name__}.{ADAPTERS[provider_type]}")


def create_provider(spec: ClusterSpec, site: Site) -> Provider:
    """Build the cluster's provider without a network call. Bad settings raise `BadClusterFile`."""
    provider: Provider = adapter(spec.provider["type"]).create(spec, site)
    return provider
