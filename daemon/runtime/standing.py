"""What Ray is told of the view, for `ray status` and for its libraries."""

from tidegate.daemon.core.shapes import resources_of
from tidegate.daemon.core.view import STARTING, View
from tidegate.daemon.ray.reporter import Failed, Standing, Starting


def standing(view: View) -> Standing | None:
    if view.ray_problem or not view.cluster:
        return None
    nodes = view.nodes.values()
    return Standing(
        cluster=view.cluster,
        sizes={name: resources_of(known.size) for name, known in view.types.items() if known.size},
        others=tuple(node.raylet.total for node in nodes if node.raylet and not node.managed),
        starting=tuple(
            Starting(node.id, node.node_type, node.phase, node.instance.address if node.instance else "")
            for node in nodes
            if node.phase in STARTING
        ),
        failed=tuple(
            Failed(each.node_type, each.failure, each.at) for each in view.incidents if each.node_type
        ),
        waiting=view.waiting,
    )
