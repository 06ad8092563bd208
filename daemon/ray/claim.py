"""One autoscaler per cluster: our mark in Ray's key-value store, and a watch for Ray's own.

The store can add a key only if it is absent, but cannot compare and swap. So each owner adds the key
after the last one, and the highest key is the mark. Its owner keeps changing its value, which shows
that it lives without any two clocks having to agree.
"""

import asyncio
import os
import socket
import time
from contextlib import suppress
from typing import Final

import msgspec
from msgspec.structs import replace

from tidegate.daemon.ray import wire
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.events.errors import TidegateError
from tidegate.events.log import Deposed

RENEW_INTERVAL_S: Final = 2
STALE_AFTER_S: Final = 10
RAY_SILENT_AFTER_S: Final = 12
"""Ray's autoscaler reports every 5 s, plus the time that its round takes."""
LOOK_INTERVAL_S: Final = 0.25
RELEASE_TIMEOUT_S: Final = 2

NAMESPACE: Final = b"tidegate"
PREFIX: Final = b"owner/"
RAY_STARTED_KEY: Final = b"AutoscalerMetricsAddress"
RAY_V1_STATUS_KEY: Final = b"__autoscaling_status"

TURN_IT_OFF: Final = (
    "To turn it off, start the head with `ray start --head --no-monitor` and without "
    "--autoscaling-config (on KubeRay, see docs/kuberay.md), or end the head's "
    "monitor.py process. To watch beside it instead, use `tidegate run --shadow`."
)


class AlreadyScaled(TidegateError):
    """A daemon with another log is in charge of this Ray cluster."""


class Mark(msgspec.Struct, frozen=True):
    log: str = ""
    """Empty once the owner has let go."""
    holder: str = ""
    beat: int = 0
    ray_last_words: tuple[float, int] | None = None
    """The pulse at which Ray's autoscaler was found to have stopped, so that nobody waits for it twice."""


class _V1Status(msgspec.Struct):
    time: float = 0


class Claim:
    """Daemons with the same `log_id` take over from each other at once: their log fences them."""

    def __init__(self, gcs: Gcs, log_id: str) -> None:
        self._gcs = gcs
        self._mark = Mark(log_id, f"process {os.getpid()} on {socket.gethostname()}")
        self._key = b""
        self._session: str | None = None
        self._renewed = float("-inf")
        self._turn = asyncio.Lock()
        self._ray_pulse: tuple[float, int] | None = None
        self._ray_heard = float("-inf")

    async def take(self) -> None:
        """Become the cluster's autoscaler, unless another lives."""
        async with self._turn:
            await self._gcs.connect()
            session = self._gcs.session
            await self._outwait_ray((await self._read())[1].ray_last_words)
            while not await self._succeed():
                pass
            self._session, self._renewed = session, time.monotonic()

    async def confirm(self) -> None:
        """Raise unless the cluster is still ours. A replacement is claimed anew."""
        if self._gcs.session != self._session:
            await self.take()
        elif time.monotonic() - self._renewed > STALE_AFTER_S / 2:  # We were paused or cut off.
            await self._renew()
        self._refuse_if_ray_scales()

    async def run(self) -> None:
        """Keep the mark fresh, until another daemon has replaced it."""
        while True:
            await asyncio.sleep(RENEW_INTERVAL_S)
            with suppress(RayProblem):  # The load watcher tells of these.
                await self._renew()

    async def release(self) -> None:
        """Spare the next daemon the wait for our mark to go stale."""
        with suppress(RayProblem, TimeoutError):
            async with asyncio.timeout(RELEASE_TIMEOUT_S), self._turn:
                if self._gcs.session == self._session and (await self._read())[0] == self._key:
                    await self._write(replace(self._mark, log=""))

    async def _succeed(self) -> bool:
        """Add the next key, once the last one's owner is out of the way. False if another was first."""
        key, mark = await self._read()
        deadline = time.monotonic() + STALE_AFTER_S
        while mark.log not in ("", self._mark.log) and time.monotonic() < deadline:
            await asyncio.sleep(LOOK_INTERVAL_S)
            seen, (key, mark) = (key, mark), await self._read()
            if (key, mark) != seen and mark.log not in ("", self._mark.log):
                raise self._scaled_by(mark)
        self._key = b"%s%012d" % (PREFIX, int(key.removeprefix(PREFIX) or 0) + 1)
        added = await self._gcs.put(self._key, msgspec.json.encode(self._mark), NAMESPACE, overwrite=False)
        if added and key:
            await self._gcs.call(wire.KV_DELETE, key=key, namespace=NAMESPACE)
        return added

    async def _renew(self) -> None:
        async with self._turn:
            if self._gcs.session != self._session:
                return
            began = time.monotonic()
            key, mark = await self._read()
            if key > self._key:
                if mark.log in ("", self._mark.log):  # One that has let go again is no reason to exit.
                    raise Deposed(f"another daemon ({mark.holder}) has taken charge of this cluster")
                raise self._scaled_by(mark)
            await self._listen_to_ray()
            self._mark = replace(self._mark, beat=self._mark.beat + 1)
            await self._write(self._mark)
            self._renewed = began

    async def _read(self) -> tuple[bytes, Mark]:
        while keys := (await self._gcs.call(wire.KV_KEYS, prefix=PREFIX, namespace=NAMESPACE)).results:
            for key, value in (await self._gcs.get(max(keys), namespace=NAMESPACE)).items():
                return key, msgspec.json.decode(value, type=Mark)
        return b"", Mark()

    async def _write(self, mark: Mark) -> None:
        await self._gcs.put(self._key, msgspec.json.encode(mark), NAMESPACE)

    def _scaled_by(self, mark: Mark) -> AlreadyScaled:
        return AlreadyScaled(
            f"another tidegate daemon ({mark.holder}), with another log, is scaling the Ray cluster at "
            f"{self._gcs.address}. Stop that one first."
        )

    async def _outwait_ray(self, last_words: tuple[float, int] | None) -> None:
        """Return if Ray's autoscaler never ran or has stopped. Only silence shows the latter."""
        self._ray_pulse, self._ray_heard = None, float("-inf")
        self._ray_pulse = await self._read_pulse()
        if self._ray_pulse not in (None, last_words):
            deadline = time.monotonic() + RAY_SILENT_AFTER_S
            while time.monotonic() < deadline:
                await asyncio.sleep(LOOK_INTERVAL_S)
                await self._listen_to_ray()
                self._refuse_if_ray_scales()
        self._mark = replace(self._mark, ray_last_words=self._ray_pulse)

    async def _listen_to_ray(self) -> None:
        pulse = await self._read_pulse()
        if pulse != self._ray_pulse:
            self._ray_pulse, self._ray_heard = pulse, time.monotonic()
        elif not self._ray_scales():
            self._mark = replace(self._mark, ray_last_words=pulse)

    async def _read_pulse(self) -> tuple[float, int] | None:
        """What a living v1 and a living v2 keep advancing. None if neither ever started."""
        stored = await self._gcs.get(RAY_STARTED_KEY, RAY_V1_STATUS_KEY)
        if not stored:
            return None
        v1 = msgspec.json.decode(stored.get(RAY_V1_STATUS_KEY) or b"{}", type=_V1Status).time
        v2 = (
            await self._gcs.call(wire.GET_STATUS)
        ).autoscaling_state.last_seen_cluster_resource_state_version
        return v1, v2 or (self._ray_pulse or (0, 0))[1]  # Our own reports leave it at 0.

    def _ray_scales(self) -> bool:
        return time.monotonic() - self._ray_heard < RAY_SILENT_AFTER_S

    def _refuse_if_ray_scales(self) -> None:
        if self._ray_scales():
            text = f"Ray's own autoscaler is running on the cluster at {self._gcs.address}. {TURN_IT_OFF}"
            raise RayProblem("other_autoscaler", text)
