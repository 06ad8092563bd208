"""Cluster files for the fake clouds."""

import json

from tidegate.daemon.config import read
from tidegate.providers import create_provider
from tidegate.providers.base import Site


def cluster_file(directory, cloud, provider=None, **keys):
    """As `ray up` leaves it on the head. Its one worker type is `small`."""
    content = {
        "cluster_name": "demo",
        "provider": cloud.provider | (provider or {}),
        "max_workers": 10,
        "head_node_type": "head",
        "available_node_types": {
            "head": {"node_config": cloud.node_config(), "resources": {"CPU": 0}, "max_workers": 0},
            "small": {"node_config": cloud.node_config(), "resources": {}},
        },
        "setup_commands": [],
        "head_start_ray_commands": ["RAY_enable_autoscaler_v2=1 ray start --head --no-monitor"],
        "worker_start_ray_commands": ["true"],
    }
    path = directory / "cluster.json"
    path.write_text(json.dumps(content | keys))
    return path


def provider_of(file):
    return create_provider(read(file).spec, Site(file.parent, "127.0.0.1:6379", "127.0.0.1"))
