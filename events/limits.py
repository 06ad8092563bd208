"""The sizes that tidegate accepts. Past them it refuses, and says which one was passed."""

from typing import Final

MAX_EVENT_BYTES: Final = 900_000
"""Below NATS's 1 MiB, with room for headers."""
MAX_NODE_TYPES: Final = 1_000
MAX_NODES: Final = 20_000
MAX_SHAPES: Final = 10_000
