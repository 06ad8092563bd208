"""The order of a worker's set-up, and the care of its files afterwards."""

import asyncio
import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import Final

import msgspec

from tidegate.events import Instance, Step, StepKind
from tidegate.providers.base import Progress, ProviderError, Site
from tidegate.providers.spec import ClusterSpec, WorkerSpec
from tidegate.providers.ssh import files
from tidegate.providers.ssh.connection import COMMAND_TIMEOUT_S, CommandFailed, Connection
from tidegate.providers.ssh.docker import Container
from tidegate.providers.ssh.ledger import Ledger
from tidegate.providers.ssh.shell import exports, in_login_shell, json_exports

BOOT_TIMEOUT_S: Final = 900
KNOCK_INTERVAL_S: Final = 2
KNOCK_TIMEOUT_S: Final = 60
RESYNC_TIMEOUT_S: Final = 600
MAX_KNOCKS: Final = 64
MAX_SETUPS: Final = 256
"""Of machines that have booted. Each mostly waits for its machine, so the bound can be high."""
MAX_COPIES: Final = 16


class SshSetup:
    """Prepares the workers of one cluster. The providers of whole machines share it."""

    def __init__(self, spec: ClusterSpec, site: Site, boot_timeout_s: float = BOOT_TIMEOUT_S) -> None:
        self._spec, self._site, self._boot_timeout_s = spec, site, boot_timeout_s
        self._private = site.private
        self._knocks = asyncio.Semaphore(MAX_KNOCKS)
        self._setups = asyncio.Semaphore(MAX_SETUPS)
        self._copies = asyncio.Semaphore(MAX_COPIES)
        self._walking = asyncio.Lock()
        self._mounted = ""
        """The mounts' fingerprint. As in Ray it is taken once, so what jobs write there repeats no set-up."""
        self._sent: dict[str, str] = {}
        """By instance: the fingerprint of the files that continuous sync last gave it."""

    async def set_up(
        self,
        node: str,
        instance: Instance,
        progress: Progress,
        machine_type: str = "",
        prepared: bool = False,
    ) -> None:
        """Bring a machine from booting to running Ray. Only files and start commands are ever repeated.

        `prepared` says that Ray's own autoscaler finished setting it up. That counts only while it
        runs on: one that we restarted may be from before an edit.
        """
        if (worker := self._spec.workers.get(instance.node_type)) is None:
            raise ProviderError("setup", "unknown_type", f"the cluster file has no type {instance.node_type}")
        mounts = files.mounts(self._spec, self._private)
        with Connection(instance.address, self._spec.auth, self._private, node) as link:
            job = _Job(link, Ledger(instance.id), progress, exports({"RAY_HEAD_IP": self._site.head_ip}))
            if worker.docker:
                job.container = Container(link, worker.docker, self._spec.name, [m.remote for m in mounts])
            async with job.step("connect"):
                await self._wait_for_ssh(link, job.ledger.open(await self._recipe(instance, worker, mounts)))
            async with self._setups:
                for number, copy in enumerate([*mounts, *files.synced(self._spec)], 1):
                    async with self._copies, job.step("files", number):
                        await files.send(link, copy, self._spec, bool(worker.docker), COMMAND_TIMEOUT_S)
                await job.prepare(worker, prepared=prepared and not instance.attempt)
                await progress.starting_ray()
                await job.start(worker, self._start_exports(instance, worker, machine_type))

    async def maintain(self, running: Sequence[Instance]) -> None:
        """Under `file_mounts_sync_continuously`, give each node the files that changed."""
        if not self._spec.file_mounts_sync_continuously:
            return
        copies = [*files.mounts(self._spec, self._private), *files.synced(self._spec)]
        current = await asyncio.to_thread(files.fingerprint, copies)
        self._sent = {each.id: self._sent.get(each.id, "") for each in running}
        reachable = (each for each in running if each.address and each.node_type in self._spec.workers)
        behind = [each for each in reachable if self._sent[each.id] != current]
        failures = await asyncio.gather(*(self._resync(each, copies, current) for each in behind))
        if any(failures):
            raise ProviderError("setup", "files", "\n".join(filter(None, failures)))

    async def _resync(self, instance: Instance, copies: Sequence[files.Copy], fingerprint: str) -> str:
        """Why it failed, if it did."""
        docker = self._spec.workers[instance.node_type].docker is not None
        key = f"{instance.node or instance.id}.sync"
        async with self._copies:
            self._private.path(key).unlink(missing_ok=True)
            with Connection(instance.address, self._spec.auth, self._private, key) as link:
                try:
                    for copy in copies:
                        await files.send(link, copy, self._spec, docker, RESYNC_TIMEOUT_S)
                except CommandFailed as failure:
                    return f"{instance.id}: {failure}"
        self._sent[instance.id] = fingerprint
        return ""

    async def _recipe(self, instance: Instance, worker: WorkerSpec, mounts: Sequence[files.Copy]) -> str:
        """Names all that the commands depend on. As in Ray, a fixed host starts over when taken anew."""
        async with self._walking:
            if not self._mounted:
                own = [mount for mount in mounts if mount.remote != files.TOKEN]
                self._mounted = await asyncio.to_thread(files.fingerprint, own)
        taken = instance.attempt if self._spec.provider["type"] == "local" else ""
        recipe = (worker.initialization_commands, worker.docker, worker.setup_commands, self._mounted, taken)
        return hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()

    async def _wait_for_ssh(self, link: Connection, first_script: str) -> None:
        """A refused key is tried again like a closed port, because machines get their keys late."""
        key = self._spec.auth.ssh_private_key
        if key and not os.access(os.path.expanduser(key), os.R_OK):
            raise CommandFailed(key, None, "auth.ssh_private_key cannot be read")
        if not shutil.which("ssh"):
            raise CommandFailed("ssh", None, "not installed on the head")
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._boot_timeout_s
        while True:
            try:
                async with self._knocks:
                    link.forget_host_key()
                    await link.run(first_script, "(log in)", KNOCK_TIMEOUT_S)
                return
            except CommandFailed:
                if loop.time() + KNOCK_INTERVAL_S > deadline:
                    raise
            await asyncio.sleep(KNOCK_INTERVAL_S)

    def _start_exports(self, instance: Instance, worker: WorkerSpec, machine_type: str) -> str:
        overrides = {"RAY_OVERRIDE_RESOURCES": worker.resources, "RAY_OVERRIDE_LABELS": worker.labels}
        variables = {
            **({"RAY_AUTH_MODE": self._spec.auth_mode} if self._spec.auth_mode else {}),
            "RAY_HEAD_IP": self._site.head_ip,
            "RAY_CLOUD_INSTANCE_ID": instance.name or instance.id,
            "RAY_NODE_TYPE_NAME": instance.node_type,
            "RAY_CLOUD_INSTANCE_TYPE_NAME": machine_type,
        }
        return json_exports({} if self._spec.provider["type"] == "local" else overrides) + exports(variables)


class _Job:
    """The commands of one set-up."""

    def __init__(self, link: Connection, ledger: Ledger, progress: Progress, exports: str) -> None:
        self.link, self.ledger, self.progress, self.exports = link, ledger, progress, exports
        self.container: Container | None = None

    @asynccontextmanager
    async def step(self, kind: StepKind, number: int = 1, report_success: bool = True) -> AsyncIterator[None]:
        """Time and report a step. A command that fails in it ends the set-up."""
        clock = asyncio.get_running_loop().time
        began, failure = clock(), None
        if report_success:
            self.link.write(f"--- {kind} step {number}, at {datetime.now(UTC):%H:%M:%S} UTC")
        try:
            yield
        except CommandFailed as error:
            failure = error
            self.link.write(f"--- {kind} step {number} failed, {failure.summary}")
        if failure or report_success:
            duration_ms, code = round((clock() - began) * 1000), failure.exit_code if failure else 0
            await self.progress.step_finished(
                Step(kind=kind, number=number, duration_ms=duration_ms, exit_code=code)
            )
        if failure:
            raise ProviderError("setup", f"{kind}_{number}", f"{kind} step {number} failed, {failure}")

    async def prepare(self, worker: WorkerSpec, prepared: bool) -> None:
        link, ledger, container = self.link, self.ledger, self.container
        async with self.step("docker", report_success=False):
            lacks_container = container is not None and not await container.is_as_wanted()
            if lacks_container:  # If it had one, the machine has restarted, and Ray too would start over.
                await link.run(f"! {ledger.has('docker')} || {ledger.forget('*')}", "(check earlier set-ups)")
        if prepared and not lacks_container:
            return
        for number, command in enumerate(worker.initialization_commands, 1):
            async with self.step("initialization", number):
                script = in_login_shell(self.exports + command)
                await link.run(ledger.once(f"initialization-{number}", script), command)
                link.log_in_again()
        if container and lacks_container:
            async with self.step("docker"):
                await link.run(ledger.forget("setup-*"), "(forget the old container)")
                await container.start()
                await link.run(ledger.record("docker"), "(remember the container)")
        for number, command in enumerate(worker.setup_commands, 1):
            async with self.step("setup", number):
                script = await self._where_ray_runs(self.exports + command)
                await link.run(ledger.once(f"setup-{number}", script), command)

    async def start(self, worker: WorkerSpec, start_exports: str) -> None:
        for number, command in enumerate(worker.start_commands, 1):
            async with self.step("start", number):
                script = await self._where_ray_runs(start_exports + command)
                await self.link.run(self.ledger.alone(script), command)

    async def _where_ray_runs(self, command: str) -> str:
        return in_login_shell(await self.container.inside(command) if self.container else command)
