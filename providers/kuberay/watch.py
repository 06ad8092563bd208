"""Tells when the RayCluster is edited: by a watch where the Role allows one, else by the clock."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Final, Never

from tidegate.providers.base import ProviderError
from tidegate.providers.calls import Calls, Rate
from tidegate.providers.kuberay.api import Api, unanswered

POLL_S: Final = 2.0
POLLS_WHEN_FORBIDDEN: Final = 300
"""Before a watch is tried again. The Role that KubeRay gives an autoscaler allows none."""
WATCH_RATE: Final = Rate(burst=10, per_s=1 / POLL_S)
"""Our own patches are edits too, and may come every second."""


async def watch(api: Api, read_again: Callable[[], None]) -> Never:
    calls, seen = Calls(unanswered, WATCH_RATE, {}), None
    while True:
        try:
            seen = await calls.make("watch", partial(api.next_version, seen))
        except ProviderError as error:
            for _ in range(POLLS_WHEN_FORBIDDEN if error.code == "Forbidden" else 1):
                await asyncio.sleep(POLL_S)
                read_again()
        else:
            read_again()
