"""`tidegate demo`: a private Ray head, the real daemon with its NATS, and a workload on local raylets."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Final, Protocol

from msgspec import Struct

from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.view import View
from tidegate.daemon.runtime import demo_workload
from tidegate.daemon.runtime.place import Place
from tidegate.daemon.runtime.reader import Reader, open_reader
from tidegate.events.errors import TidegateError
from tidegate.providers.process.head import PrivateHead

FRAME_S: Final = 0.25
TIMEOUT_S: Final = 300
STOP_TIMEOUT_S: Final = 10
STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

CLUSTER_FILE: Final = """\
cluster_name: demo
provider: {type: process}
max_workers: 20
idle_timeout_minutes: 0.1
head_node_type: head
available_node_types:
  head: {resources: {CPU: 0}, node_config: {}, max_workers: 0}
  cpu: {resources: {CPU: 4}, node_config: {}}
  gpu: {resources: {CPU: 4, GPU: 1}, node_config: {}}
worker_setup_commands: [sleep 3]  # A machine's boot, short enough to watch.
metadata:
  tidegate:
    prices: {cpu: 0.17, gpu: 0.53}
"""


class Interrupted(TidegateError):
    exit_code = 130


class Audience(Protocol):
    def act(self, caption: str) -> None: ...

    def decision(self, line: str) -> None:
        """A line from the daemon."""

    def frame(self, view: View) -> None: ...


class Outcome(Struct, frozen=True):
    """Nodes by type, over the whole run."""

    needed: dict[str, int]
    launched: dict[str, int]
    removed: dict[str, int]


class _Child:
    """A process whose every line is passed on."""

    def __init__(self, name: str, process: asyncio.subprocess.Process, hear: Callable[[str], None]) -> None:
        self.process = process
        self._name = name
        self._last_line = ""
        self._listening = asyncio.create_task(self._listen(hear))

    def has_finished(self) -> bool:
        """Whether it ended well. Raises if it ended badly."""
        if not self._listening.done():
            return False
        self._listening.result()
        if self.process.returncode:
            raise TidegateError(
                f"the demo's {self._name} failed: {self._last_line.removeprefix('tidegate: ')}"
            )
        return True

    async def stop(self) -> None:
        self._listening.cancel()
        with suppress(ProcessLookupError, TimeoutError):
            self.process.terminate()
            await asyncio.wait_for(self.process.communicate(), STOP_TIMEOUT_S)

    async def _listen(self, hear: Callable[[str], None]) -> None:
        assert self.process.stdout
        async for line in self.process.stdout:
            self._last_line = line.decode(errors="replace").strip()
            hear(self._last_line)
        await self.process.wait()


async def run_demo(tidegate: Sequence[str], audience: Audience, keep: Path | None = None) -> Outcome:
    """`tidegate` is the command that runs this program. However the demo ends, it leaves no process."""
    if keep and keep.exists() and (not keep.is_dir() or any(keep.iterdir())):
        raise TidegateError(f"{keep} must be a new or empty directory")
    async with AsyncExitStack() as stack:
        head = PrivateHead()
        stack.callback(head.close)
        place = Place(keep.absolute() if keep else head.directory / "state")
        show = asyncio.create_task(_Demo(head, place, audience, stack).perform(tidegate))
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, show.cancel)
        try:
            return await asyncio.wait_for(show, TIMEOUT_S)
        except asyncio.CancelledError:
            raise Interrupted("the demo was interrupted, and has cleaned up") from None
        except TimeoutError:
            raise TidegateError(f"the demo did not finish within {TIMEOUT_S} s") from None


class _Demo:
    def __init__(self, head: PrivateHead, place: Place, audience: Audience, stack: AsyncExitStack) -> None:
        self._head = head
        self._place = place
        self._audience = audience
        self._stack = stack
        self._view = View()

    async def perform(self, tidegate: Sequence[str]) -> Outcome:
        head, view = self._head, self._view
        self._audience.act("Starting a private Ray head, NATS and the daemon.")
        head.start()
        (head.directory / "cluster.yaml").write_text(CLUSTER_FILE)
        options = [
            "--ray-address",
            head.address,
            "--state-dir",
            str(self._place.state_dir),
            "--metrics",
            "off",
        ]
        daemon = await self._start(
            "daemon", [*tidegate, "run", "cluster.yaml", *options], self._audience.decision
        )
        while not (self._has_log() or daemon.has_finished()):
            await asyncio.sleep(FRAME_S)
        reader = await self._stack.enter_async_context(open_reader(self._place))
        script = [sys.executable, "-P", "-W", "ignore", demo_workload.__file__]
        workload = await self._start("workload", script, self._audience.act)
        while not workload.has_finished() or any(node.managed for node in view.nodes.values()):
            if daemon.has_finished():
                raise TidegateError("the demo's daemon was stopped")
            await asyncio.sleep(FRAME_S)
            await self._catch_up(reader)
            self._audience.frame(view)
        types = {name: view.type_state(name) for name in demo_workload.NEEDED}
        return Outcome(
            needed=demo_workload.NEEDED,
            launched={name: state.launched for name, state in types.items()},
            removed={name: state.terminated for name, state in types.items()},
        )

    async def _start(self, name: str, command: Sequence[str], hear: Callable[[str], None]) -> _Child:
        process = await asyncio.create_subprocess_exec(
            *command,
            cwd=self._head.directory,
            env=self._head.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C is for us alone, so that all ends in order.
        )
        child = _Child(name, process, hear)
        self._stack.push_async_callback(child.stop)
        return child

    def _has_log(self) -> bool:
        with suppress(TidegateError):
            return bool(self._place.noted())
        return False

    async def _catch_up(self, reader: Reader) -> None:
        async for batch in reader.events(self._view.seq):
            for event in batch:
                evolve(self._view, event)
