"""Filling in the resources that a file leaves out. The user's values win."""

import asyncio
import os
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Final, TypeVar

from msgspec.structs import replace

from tidegate.daemon.config.model import Config
from tidegate.daemon.config.rayfile import whole
from tidegate.events import Resources
from tidegate.events.errors import BadClusterFile
from tidegate.providers import create_provider
from tidegate.providers.base import ProviderError, Site

T = TypeVar("T")

PATIENCE_S: Final = 10
NOWHERE: Final = Site(Path(os.devnull), "127.0.0.1:6379", "127.0.0.1")
"""The site of a provider that is only asked questions."""


async def ask(question: Awaitable[T], patience_s: float = PATIENCE_S) -> T:
    try:
        return await asyncio.wait_for(question, patience_s)
    except TimeoutError:
        raise ProviderError("unknown", "timeout", f"no answer within {patience_s:g} s") from None


async def fetch_resources(config: Config, site: Site = NOWHERE) -> Mapping[str, Resources]:
    provider = await asyncio.to_thread(create_provider, config.spec, site)  # An SDK takes seconds to load.
    return await ask(provider.resources())


def fill_in(config: Config, known: Mapping[str, Resources] | ProviderError) -> Config:
    """Complete each type with what is known of it. One that may be bought must then have resources."""
    failure, found = (known, {}) if isinstance(known, ProviderError) else (None, known)
    types, workers = dict(config.cluster.node_types), dict(config.spec.workers)
    for name, node_type in config.cluster.node_types.items():
        extra = dict(found.get(name, {}))
        if name == config.cluster.head_type:
            extra.pop("memory", None)
        resources = whole(extra) | node_type.resources
        if not resources and node_type.max_workers:
            why = f"could not be asked: {failure}" if failure else "does not know this machine type"
            raise BadClusterFile(f"available_node_types.{name}.resources: missing, and the cloud {why}")
        types[name] = replace(node_type, resources=resources)
        workers[name] = replace(workers[name], resources=resources)
    config = replace(
        config, cluster=replace(config.cluster, node_types=types), spec=replace(config.spec, workers=workers)
    )
    if failure:
        return config.warn(f"the cloud could not be asked, so only the file's resources count: {failure}")
    return config


async def filled_in(config: Config) -> Config:
    try:
        return fill_in(config, await fetch_resources(config))
    except ProviderError as error:
        return fill_in(config, error)
