"""The tags on a cloud's machines (on GCE, labels). All but one are Ray's, so that its tools see ours."""

from typing import Final, Literal

CLUSTER: Final = "ray-cluster-name"
KIND: Final = "ray-node-type"
NODE_TYPE: Final = "ray-user-node-type"
NAME: Final = "ray-node-name"
STATUS: Final = "ray-node-status"
LAUNCH_HASH: Final = "ray-launch-config"
RUNTIME_HASH: Final = "ray-runtime-config"
"""Written only by Ray's autoscaler, once it has set a machine up."""
ATTEMPT: Final = "tidegate-attempt"

WORKER: Final = "worker"
"""The only `KIND` that is ours to touch. The others are `head` and `unmanaged`."""

Status = Literal["uninitialized", "up-to-date", "update-failed"]
