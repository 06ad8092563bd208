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

PATIENCE_S: Final = 8
"""For an answer that a user at a terminal can do without."""
NEEDED_PATIENCE_S: Final = 60
NOWHERE: Final = Site(Path(os.devnull), "127.0.0.1:6379", "127.0.0.1", shadow=True)
"""The site of a provider that is only asked questions."""


async def ask(question: Awaitable[T], patience_s: float) -> T | ProviderError:
    try:
        async with asyncio.timeout(patience_s):
            return await question
    except TimeoutError:
        return ProviderError("unknown", "Timeout", f"no answer within {patience_s:g} s")
    except ProviderError as error:
        return error


async def consult(config: Config, with_prices: bool = False) -> tuple[Config, Mapping[str, float]]:
    """Have the provider check its settings and complete the file. Also returns its prices, if wanted."""
    provider = create_provider(config.spec, NOWHERE)
    if config.leaves_room:
        needed = any(t.max_workers and not t.resources for t in config.cluster.node_types.values())
        known = await ask(provider.resources(), NEEDED_PATIENCE_S if needed else PATIENCE_S)
        config = fill_in(config, known)
        with_prices &= not isinstance(known, ProviderError)
    prices = await ask(provider.prices(), PATIENCE_S) if with_prices and config.has_unpriced_type else {}
    if isinstance(prices, ProviderError):
        return config.warn(f"the cloud could not be asked for prices: {prices}"), {}
    return config, prices


def fill_in(config: Config, known: Mapping[str, Resources] | ProviderError) -> Config:
    """Complete each type with what is known of it. One that may be bought must then have resources."""
    failure, found = (known, {}) if isinstance(known, ProviderError) else (None, known)
    if failure and failure.code == "InvalidNodeConfig":
        raise BadClusterFile(f"available_node_types: {failure}")
    types, workers = dict(config.cluster.node_types), dict(config.spec.workers)
    for name, node_type in config.cluster.node_types.items():
        extra = whole(found.get(name, {}))
        if name == config.cluster.head_type and config.cluster.provider != "local":
            extra.pop("memory", None)  # As in Ray: the head's own processes take an unknown part of it.
        resources = extra | node_type.resources
        where = f"available_node_types.{name}"
        if not resources and node_type.max_workers:
            why = "knows no such machine type"
            if failure:
                why = f"could not be asked ({failure}). To do without it, give them here, as in {{CPU: 4}}"
            raise BadClusterFile(f"{where}.resources: missing, and the cloud {why}")
        if not failure and name not in found:
            config = config.warn(f"{where}.node_config: names no machine type that the cloud knows")
        types[name] = replace(node_type, resources=resources)
        workers[name] = replace(workers[name], resources=resources)
    config = replace(
        config, cluster=replace(config.cluster, node_types=types), spec=replace(config.spec, workers=workers)
    )
    if failure:
        return config.warn(f"the cloud could not be asked, so only the file's resources count: {failure}")
    return config
