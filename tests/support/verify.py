"""Checks that a log decides the same way anywhere."""

import os
import subprocess
import sys

from tidegate.events.export import save

TIDEGATE = [sys.executable, "-c", "from tidegate.daemon.cli import main; main()"]


def verify_in_fresh_process(events, directory, hash_seed="4242"):
    """Export the events, and run `tidegate replay --verify` on the file under another hash seed."""
    path = directory / "verified.jsonl"
    save(path, events, events[-1].seq)
    result = subprocess.run(
        [*TIDEGATE, "replay", str(path), "--verify"],
        env={**os.environ, "PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
