"""A machine is a file in the state directory, and the processes that were started in its name."""

import asyncio
import fcntl
import json
import os
import secrets
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Final
from urllib.parse import quote

import msgspec

from tidegate.events import Attempt, Instance, Step, StepKind
from tidegate.providers.base import Progress, Provider, ProviderError, Site
from tidegate.providers.process import launcher
from tidegate.providers.process.family import Family
from tidegate.providers.spec import ClusterSpec
from tidegate.providers.ssh.connection import CommandFailed

MARKER: Final = "TIDEGATE_MACHINE"
SETUP_TIMEOUT_S: Final = 1800
START_TIMEOUT_S: Final = 120
LOCK_RETRY_S: Final = 0.05


class ProcessProvider(Provider):
    """Any number of processes may share the machines, given the same state directory."""

    visible_within_s = 0

    def __init__(self, spec: ClusterSpec, site: Site) -> None:
        self._spec = spec
        self._site = site
        self._directory = site.state_dir.absolute() / "machines" / quote(spec.name, safe="")
        self._slots = [self._directory / f"slot-{n}.lock" for n in range(_cores())]
        self._queue = asyncio.Semaphore(len(self._slots))

    async def launch(self, attempt: Attempt) -> Sequence[Instance]:
        if attempt.node_type not in self._spec.workers:
            raise ProviderError("bad_config", "UnknownNodeType", f"no node type {attempt.node_type!r}")
        made = [
            Instance(id=f"{attempt.id}-{n}", node_type=attempt.node_type, node=node, attempt=attempt.id)
            for n, node in enumerate(attempt.nodes)
        ]
        with _classified():
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            for instance in made:
                draft = self._directory / secrets.token_hex(8)
                draft.write_bytes(msgspec.json.encode(instance))
                with suppress(FileExistsError):
                    self._record(instance).hardlink_to(draft)
                draft.unlink()
        return made

    async def instances(self) -> Sequence[Instance]:
        found = []
        with _classified():
            for record in sorted(self._directory.iterdir()) if self._directory.exists() else ():
                if record.suffix == ".json":
                    with suppress(FileNotFoundError):  # Terminated meanwhile.
                        found.append(msgspec.json.decode(record.read_bytes(), type=Instance))
        return found

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> None:
        worker = self._spec.workers.get(instance.node_type)
        if worker is None:
            raise ProviderError("bad_config", "UnknownNodeType", f"no node type {instance.node_type!r}")
        with _classified():
            # The launcher inherits both locks, so they hold even if this process is killed.
            async with _locked([self._record(instance)]) as machine:
                for number, line in enumerate(worker.setup_commands, 1):
                    await self._step(node, instance, progress, "setup", number, ["bash", "-c", line])
                async with self._queue, _locked(self._slots, os.O_CREAT) as slot:
                    await progress.starting_ray()
                    await self._start(node, instance, progress, (machine, slot))

    async def terminate(self, instances: Sequence[Instance]) -> None:
        family = self._family(instances)
        with _classified():
            ended = await asyncio.to_thread(family.end)
            if ended:
                for instance in instances:
                    self._record(instance).unlink(missing_ok=True)
                ended = await asyncio.to_thread(family.end)  # A step may have begun in between.
        if not ended:
            raise ProviderError("unknown", "StillRunning", "a process of the node survived SIGKILL")

    async def _start(self, node: str, instance: Instance, progress: Progress, locks: Sequence[int]) -> None:
        """Unlike a cloud, this can see that no raylet is left which might still join."""
        words = launcher.command("--once", "--address", self._site.ray_address)
        try:
            await self._step(node, instance, progress, "start", 1, words, locks)
        except ProviderError as error:
            if await asyncio.to_thread(self._family([instance]).runs, "raylet"):
                raise
            raise ProviderError("setup", "raylet_died", str(error)) from None

    async def _step(
        self,
        node: str,
        instance: Instance,
        progress: Progress,
        kind: StepKind,
        number: int,
        words: list[str],
        locks: Sequence[int] = (),
    ) -> None:
        began, shown = time.monotonic(), words[-1] if kind == "setup" else "start the raylet"
        with self._site.private.open(node) as output:
            output.write(f"$ {shown}\n".encode())
            process = await asyncio.create_subprocess_exec(
                *words,
                env=self._environment(instance),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                pass_fds=locks,
            )
        try:
            self._record(instance).stat()  # Whatever `terminate` can no longer find must end here.
            with suppress(TimeoutError):
                async with asyncio.timeout(SETUP_TIMEOUT_S if kind == "setup" else START_TIMEOUT_S):
                    await process.wait()
        finally:
            exit_code = process.returncode
            if exit_code is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        duration_ms = round((time.monotonic() - began) * 1000)
        await progress.step_finished(
            Step(kind=kind, number=number, duration_ms=duration_ms, exit_code=exit_code)
        )
        if exit_code != 0:
            code = "timeout" if exit_code is None else f"exit {exit_code}"
            said = (self._site.private.tail(node) or "").rpartition(f"$ {shown}\n")[2]
            raise ProviderError("setup", code, str(CommandFailed(shown, exit_code, code, said)))

    def _environment(self, instance: Instance) -> dict[str, str]:
        worker = self._spec.workers[instance.node_type]
        return {
            **os.environ,
            **({"RAY_AUTH_MODE": self._spec.auth_mode} if self._spec.auth_mode else {}),
            MARKER: str(self._record(instance)),
            "RAY_HEAD_IP": self._site.head_ip,
            "RAY_CLOUD_INSTANCE_ID": instance.id,
            "RAY_NODE_TYPE_NAME": instance.node_type,
            "RAY_OVERRIDE_RESOURCES": json.dumps({k: int(v) for k, v in worker.resources.items()}),
            "RAY_OVERRIDE_LABELS": json.dumps(worker.labels),
        }

    def _family(self, instances: Sequence[Instance]) -> Family:
        return Family(MARKER, frozenset(str(self._record(instance)) for instance in instances))

    def _record(self, instance: Instance) -> Path:
        return self._directory / f"{quote(instance.id, safe='')}.json"


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _classified() -> Iterator[None]:
    try:
        yield
    except (OSError, msgspec.DecodeError) as error:
        raise ProviderError("unknown", type(error).__name__, str(error)) from error


@asynccontextmanager
async def _locked(paths: Sequence[Path], flags: int = 0) -> AsyncIterator[int]:
    """Hold whichever of these files is free first, against every process."""
    with ExitStack() as opened:
        files = []
        for path in paths:
            files.append(os.open(path, os.O_RDONLY | flags, 0o600))
            opened.callback(os.close, files[-1])
        while (held := next(filter(_try_lock, files), None)) is None:
            await asyncio.sleep(LOCK_RETRY_S)
        yield held


def _try_lock(file: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
