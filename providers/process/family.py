"""Processes that belong together, known by a variable that they all inherit.

Unlike a process id, the variable is never reused, and it follows children that leave their group.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

import psutil

GRACE_S: Final = 5
CHECK_INTERVAL_S: Final = 0.1


@dataclass(frozen=True)
class Family:
    """The processes whose environment gives `variable` one of `values`."""

    variable: str
    values: frozenset[str]

    def members(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):  # It has ended, or is another user's.
                process = psutil.Process(pid)
                if pid != os.getpid() and process.environ().get(self.variable) in self.values:
                    found.append(process)
        return found

    def runs(self, program: str) -> bool:
        for process in self.members():
            with suppress(psutil.Error):
                if process.name() == program:
                    return True
        return False

    def end(self, grace_s: float = GRACE_S) -> bool:
        """Ask them to end, kill those that outstay the grace, and say whether all are gone."""
        deadline = time.monotonic() + grace_s
        asked: set[psutil.Process] = set()
        while members := self.members():
            overdue_s = time.monotonic() - deadline
            if overdue_s > GRACE_S:
                return False
            for process in members:
                with suppress(psutil.Error):
                    if overdue_s >= 0:
                        process.kill()
                    elif process not in asked:
                        process.terminate()
            asked.update(members)
            time.sleep(CHECK_INTERVAL_S)
        return True
