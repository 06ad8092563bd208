"""From a path to a `Config`, whichever kind of cluster file it is."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Final

import msgspec

from tidegate.daemon.config import rayfile
from tidegate.daemon.config.document import parse, read_bytes
from tidegate.daemon.config.model import Config
from tidegate.daemon.config.providers import CLOUDS
from tidegate.events.errors import BadClusterFile
from tidegate.events.limits import MAX_EVENT_BYTES, MAX_NODE_TYPES, MAX_NODES

MAX_CLUSTER_BYTES: Final = MAX_EVENT_BYTES - 200 * MAX_NODE_TYPES
"""Leaves room in its event for each type's digest and filled-in resources."""


def read(path: Path) -> Config:
    """The file alone. No cloud is asked, so a type's resources may be incomplete."""
    with naming(path):
        return describe(read_bytes(path))


def load(path: Path, with_prices: bool = True) -> tuple[Config, Mapping[str, float]]:
    """The file for planning, and the cloud's prices. The cloud is asked only for CPUs or prices left out."""
    config = read(path)
    types = config.cluster.node_types.values()
    unsized = config.leaves_room and any("CPU" not in each.resources for each in types)
    with_prices &= config.cluster.provider in CLOUDS and config.has_unpriced_type
    if not (unsized or with_prices):
        return config, {}
    import asyncio

    from tidegate.daemon.config.cloud import consult

    with naming(path):
        return asyncio.run(consult(config, with_prices))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before the key and the cause."""
    try:
        yield
    except BadClusterFile as error:
        raise BadClusterFile(f"{path}: {error}") from None


def describe(data: bytes) -> Config:
    warnings: list[str] = []
    documents = parse(data, warnings)
    if any("kind" in document and "provider" not in document for document in documents):
        from tidegate.daemon.config import kuberay

        config: Config = kuberay.describe(documents)
    elif len(documents) > 1:
        raise BadClusterFile(f"holds {len(documents)} YAML documents, where a cluster file is one")
    else:
        config = rayfile.describe(documents[0])
    return within_limits(config.warn(*warnings))


def within_limits(config: Config) -> Config:
    types = config.cluster.node_types
    if len(types) > MAX_NODE_TYPES:
        raise BadClusterFile(f"has {len(types):,} node types, and the limit is {MAX_NODE_TYPES:,}")
    if (least := sum(each.min_workers for each in types.values())) > MAX_NODES:
        raise BadClusterFile(f"the types' minimums add up to {least:,} nodes, and the limit is {MAX_NODES:,}")
    if len(msgspec.json.encode(config.cluster)) > MAX_CLUSTER_BYTES:
        raise BadClusterFile(
            f"the types' names, resources and labels take more than {MAX_CLUSTER_BYTES:,} bytes, "
            "which is the limit"
        )
    return config
