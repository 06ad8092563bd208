"""The cluster file as it now stands, and the provider that is built from it."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Never

from tidegate.daemon.config.model import Config
from tidegate.daemon.config.source import Source
from tidegate.daemon.runtime.service import together
from tidegate.events import Attempt, Event, Instance, LoadReported
from tidegate.events.errors import BadClusterFile, TidegateError
from tidegate.providers import create_provider
from tidegate.providers.base import Progress, Provider, Site

logger = logging.getLogger(__name__)


class Machines:
    """A broken edit changes neither `config` nor `provider`."""

    config: Config
    provider: Provider

    def __init__(self, file: Path, site: Site) -> None:
        self.source = Source(file, site)
        self.rejection: TidegateError | None = None
        """What is wrong with the file now."""
        self.changed = asyncio.Event()
        self._warned: tuple[str, ...] = ()
        self._file = file
        self._site = site

    async def load(self) -> None:
        self._adopt(await self.source.load())

    async def watch(self) -> None:
        """Follow edits of the file, or of the live resource that it names."""
        await together(self.source.follow(), self._take_changes())

    async def _take_changes(self) -> None:
        async for change in self.source.changes():
            try:
                if isinstance(change, TidegateError):
                    raise change
                self._adopt(change)
                self.rejection = None
            except TidegateError as error:
                self.rejection = error
                logger.warning("The last good configuration stays: %s", error)
            self.changed.set()

    def follow_head(self, event: Event) -> None:
        """A listener: has new workers join a head that came back at another address."""
        for raylet in event.joined if isinstance(event, LoadReported) else ():
            if raylet.head and raylet.address not in ("", self._site.head_ip):
                self._site = replace(self._site, head_ip=raylet.address)
                self.provider = self._build(self.config)

    def warn(self) -> None:
        """Say what is odd about the file, once."""
        for warning in self.config.all_warnings:
            if warning not in self._warned:
                logger.warning("%s", warning)
        self._warned = self.config.all_warnings

    def _adopt(self, config: Config) -> None:
        last: Config | None = getattr(self, "config", None)
        if not last or last.spec != config.spec:
            self.provider = self._build(config)
        self.config = config

    def _build(self, config: Config) -> Provider:
        try:
            provider = create_provider(config.spec, self._site)
        except BadClusterFile as error:
            raise BadClusterFile(f"{self._file}: {error}") from None
        return Onlooker(provider) if self._site.shadow else provider


class Onlooker(Provider):
    """Shadow mode's provider. It reads machines and prices, takes no notice off a queue, copies no file."""

    def __init__(self, real: Provider) -> None:
        self._real = real
        self.starts_ray = real.starts_ray
        self.listing_interval_s = real.listing_interval_s
        self.visible_within_s = real.visible_within_s

    async def instances(self) -> Sequence[Instance]:
        return await self._real.instances()

    async def prices(self) -> Mapping[str, float]:
        return await self._real.prices()

    async def launch(self, attempt: Attempt) -> Never:
        raise AssertionError("shadow mode launches nothing")

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> Never:
        raise AssertionError("shadow mode sets nothing up")

    async def terminate(self, instances: Sequence[Instance]) -> Never:
        raise AssertionError("shadow mode terminates nothing")
