"""What Ray is told of the cluster's configuration. `tests/live` shows Ray's own tools reading it."""

from tidegate.daemon.ray import wire
from tidegate.daemon.ray.reporter import Standing, cluster_config
from tidegate.events import Cluster, NodeType


def test_the_maximum_counts_the_global_limit_learned_sizes_and_other_peoples_nodes():
    types = {
        "head": NodeType(resources={"CPU": 99}, max_workers=0),
        "large": NodeType(resources={"CPU": 16}, max_workers=2),
        "small": NodeType(resources={"CPU": 4}, max_workers=2**40),
    }
    standing = Standing(
        cluster=Cluster(name="c", provider="process", node_types=types, max_workers=5),
        sizes={"large": {"CPU": 16, "GPU": 1, "node:10.0.0.2": 1}},
        others=({"CPU": 2, "memory": 7.5, wire.HEAD: 1},),
    )
    config = wire.REPORT_CONFIG.request(cluster_config=cluster_config(standing)).cluster_config
    assert dict(config.max_resources) == {"CPU": 2 * 16 + 3 * 4 + 2, "GPU": 2, "memory": 8}
    assert [group.max_count for group in config.node_group_configs] == [2, 5, 1]
