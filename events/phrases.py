"""The vocabulary's reasons in words."""

from collections.abc import Mapping
from typing import Final

from tidegate.events.commands import Cause, Removal
from tidegate.events.values import FailureKind, StepKind, WaitReason

CAUSES: Final[Mapping[Cause, str]] = {
    "demand": "pending tasks and actors",
    "placement_group": "a placement group",
    "request_resources": "request_resources",
    "min_workers": "min_workers",
}

REMOVALS: Final[Mapping[Removal, str]] = {
    "idle": "idle past the timeout",
    "unneeded": "no longer needed before Ray was started",
    "outdated": "the cluster file changed or dropped the node type",
    "over_limit": "over a limit in the cluster file",
    "consolidated": "the work fits on fewer nodes",
    "interrupted": "taken back by the cloud",
    "join_timeout": "did not join Ray before the deadline",
    "setup_failed": "set-up failed",
    "raylet_died": "the raylet died",
    "not_created": "the cloud made no machine",
    "vanished": "the machine vanished from the cloud",
    "stray": "a machine of this cluster that no node needs",
}

WAITS: Final[Mapping[WaitReason, str]] = {
    "no_type_fits": "no node type fits",
    "node_gone": "pinned to a node that is gone",
    "pinned": "pinned to a node that has no room",
    "stalled": "Ray did not move it to the empty node that it was given",
    "max_workers": "the cluster is at its max_workers",
    "type_max_workers": "every type that fits is at its max_workers",
    "max_price": "another node would pass max_price_per_hour",
    "unavailable": "no type that fits can be had at present",
    "pacing": "upscaling_speed paces launches",
    "queue_draining": "the queue should empty before a new node could join",
}

FAILURES: Final[Mapping[FailureKind, str]] = {
    "no_capacity": "no capacity",
    "quota": "quota exhausted",
    "throttled": "throttled",
    "auth": "not authorised",
    "bad_config": "bad configuration",
    "setup": "set-up error",
    "interrupted": "interrupted",
    "unknown": "unknown error",
}

RIVALS: Final = {
    "dearer": "costs more",
    "too_small": "is too small",
    "labels": "lacks the labels asked for",
    "accelerator": "has accelerators that this work does not use",
    "max_workers": "is at its max_workers",
    "unavailable": "cannot be had at present",
    "lower_priority": "has a lower priority",
    "more_nodes": "costs the same but takes more nodes",
    "empties_slower": "would take longer to empty",
    "name": "is just as good, and its name sorts later",
}

RAY_PROBLEMS: Final = {
    "not_read": "Ray's load has not been read yet",
    "unreachable": "Ray is unreachable",
    "unauthenticated": "Ray refuses our token",
    "other_autoscaler": "another autoscaler is in charge of this Ray cluster",
    "too_large": "Ray's load is beyond the size limits",
}

REFUSALS: Final = {
    "busy": "Ray says that it is busy",
    "driver": "a driver runs on it",
    "no_answer": "Ray did not answer",
}

STEPS: Final[Mapping[StepKind, str]] = {
    "connect": "connecting",
    "files": "copying files",
    "initialization": "initialization command {}",
    "docker": "Docker step {}",
    "setup": "setup command {}",
    "start": "start command {}",
}
