"""The daemon's configuration: read at the start, and again whenever it changes."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec.structs import replace

from tidegate.daemon.config.cloud import NEEDED_PATIENCE_S, ask, fill_in
from tidegate.daemon.config.document import read_bytes
from tidegate.daemon.config.files import describe, naming, within_limits
from tidegate.daemon.config.model import Config
from tidegate.daemon.config.providers import PLACE_KEYS
from tidegate.events import Resources
from tidegate.events.errors import BadClusterFile, TidegateError
from tidegate.events.private import PrivateFiles
from tidegate.providers import create_provider
from tidegate.providers.base import ProviderError, Site

POLL_S: Final = 1.0
SETTLE_S: Final = 0.25
"""An edit counts once the file has stayed the same this long, so half a save is never read."""
LIVE_RETRY_S: Final = 2.0
ASK_AGAIN_S: Final = 30.0


class Source:
    """A cluster file, completed by the cloud, or replaced by the live resource that it names."""

    def __init__(self, path: Path, site: Site) -> None:
        self._path, self._site = path, site
        self._wake = asyncio.Event()
        self._data: bytes | None = None
        self._good: Config | None = None
        self._asked_about: Mapping[str, object] = {}
        self._answer: Mapping[str, Resources] = {}
        self._due: float | None = None
        """When to load again even if the file stays as it is."""

    async def load(self) -> Config:
        self._due = self._data = None
        with naming(self._path):
            self._data = read_bytes(self._path)
            config = await asyncio.to_thread(describe, self._data)
            self._check_identity(config)
            if config.cluster.provider == "kuberay":
                config = await self._live(config)
            else:
                config = await self._filled_in(_with_digests(config, self._site.private))
        self._good = config
        return config

    def reload(self) -> None:
        """Load again now, whether or not the file has changed."""
        self._due = 0
        self._wake.set()

    async def follow(self) -> None:
        """Reload whenever the live resource may have changed, if there is one. It never returns."""
        if self._good and self._good.cluster.provider == "kuberay":
            from tidegate.daemon.config import kuberay

            await kuberay.follow(self._good, self.reload)
        await asyncio.Future()

    async def changes(self) -> AsyncIterator[Config | TidegateError]:
        """Each new configuration, and each new reason why the file cannot be used."""
        last: Config | str | None = self._good
        while True:
            await self._until_stale()
            try:
                outcome: Config | TidegateError = await self.load()
            except _Unanswered:
                continue
            except TidegateError as error:
                outcome = error
            seen = outcome if isinstance(outcome, Config) else str(outcome)
            if seen != last:
                last = seen
                yield outcome

    async def _until_stale(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), POLL_S)
            self._wake.clear()
            if (data := self._peek()) != self._data:
                await asyncio.sleep(SETTLE_S)
                if self._peek() == data:
                    return
            elif self._due is not None and self._due <= loop.time():
                return

    def _peek(self) -> bytes | None:
        with suppress(BadClusterFile):
            return read_bytes(self._path)
        return None

    def _again_in(self, seconds: float) -> None:
        self._due = asyncio.get_running_loop().time() + seconds

    async def _filled_in(self, config: Config) -> Config:
        if not config.leaves_room:
            return config
        machines = {name: worker.node_config for name, worker in config.spec.workers.items()}
        if machines != self._asked_about:
            answer = await ask(create_provider(config.spec, self._site).resources(), NEEDED_PATIENCE_S)
            if isinstance(answer, ProviderError):
                self._again_in(ASK_AGAIN_S)
                try:
                    return fill_in(config, answer)
                except BadClusterFile as error:  # Unless it is the file's fault, it is worth a restart.
                    if answer.kind == "bad_config":
                        raise
                    raise TidegateError(f"{self._path}: {error}") from None
            self._asked_about, self._answer = machines, answer
        return fill_in(config, self._answer)

    async def _live(self, config: Config) -> Config:
        from tidegate.daemon.config import kuberay

        try:
            return within_limits(await kuberay.live(config))
        except ProviderError as error:
            self._again_in(LIVE_RETRY_S)
            raise _Unanswered(f"{self._path}: the live RayCluster could not be read: {error}") from None

    def _check_identity(self, config: Config) -> None:
        """Under another name or in another place, the running workers would be out of sight for ever."""
        was, now = _identity(self._good or config), _identity(config)
        for key in was:
            if was[key] != now.get(key):
                raise BadClusterFile(f"{key}: cannot change while tidegate runs, as that is another cluster")


def _identity(config: Config) -> dict[str, object]:
    keys = ("type", *PLACE_KEYS.get(config.cluster.provider, ()))
    place = {f"provider.{key}": config.spec.provider.get(key) for key in keys}
    return {"cluster_name": config.cluster.name, **place}


class _Unanswered(TidegateError):
    """Kubernetes is away, which says nothing about the configuration."""


def _with_digests(config: Config, private: PrivateFiles) -> Config:
    """Digest how each type's nodes are made, as the file has it: a cloud's answer outdates no node."""
    spec = config.spec
    types = {}
    for name, node_type in config.cluster.node_types.items():
        recipe = (replace(spec.workers[name], launch_hash=""), sorted(spec.file_mounts), spec.auth.ssh_user)
        types[name] = replace(node_type, digest=private.digest(msgspec.json.encode(recipe, order="sorted")))
    cluster = replace(config.cluster, node_types=types, digest_key=private.digest(b"digest key"))
    return replace(config, cluster=cluster)
