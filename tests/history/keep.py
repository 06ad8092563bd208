"""Writes this version's exports, which every later one must open: python -m tests.history.keep"""

from importlib.metadata import version
from pathlib import Path

import msgspec

from tests.runtime.story import folded, story
from tidegate.daemon.core.snapshot import take
from tidegate.events.export import save

KEPT = Path(__file__).parent / "exports"


def machines(view):
    return {node.instance.id: node.node_type for node in view.nodes.values() if node.instance}


if __name__ == "__main__":
    folder, events = KEPT / version("tidegate"), story()
    middle = len(events) // 2
    folder.mkdir(parents=True, exist_ok=True)
    save(folder / "whole.jsonl", events, len(events))
    save(folder / "trimmed.jsonl", events[middle:], len(events), take(folded(events[:middle])))
    (folder / "machines.json").write_bytes(msgspec.json.encode(machines(folded(events))) + b"\n")
