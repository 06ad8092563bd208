"""Every call is the same transaction: read the cluster and its pods, do the books, patch if need be."""

import asyncio
from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from tidegate.events import Attempt, Instance
from tidegate.providers.base import Progress, Provider, ProviderError, Site
from tidegate.providers.kuberay.api import Api
from tidegate.providers.kuberay.books import Books, Wishes
from tidegate.providers.kuberay.ledger import MAX_PODS

PENDING_TIMEOUT_S: Final = 300
CONFLICT_TRIES: Final = 5
LISTING_S: Final = 1
PODS_LISTED_PER_S: Final = 100


class Settings(Struct, frozen=True):
    namespace: str = ""
    pending_timeout_s: float = PENDING_TIMEOUT_S
    """How long a pod may wait for a machine, which a node autoscaler may be adding."""


class KubeRay(Provider):
    starts_ray = True
    listing_interval_s: float = LISTING_S
    visible_within_s: float = 0  # The ledger has an instance from the patch that asks for it.

    def __init__(self, api: Api, settings: Settings, site: Site) -> None:
        self._api, self._settings, self._site = api, settings, site
        self._turn = asyncio.Lock()
        self._next: tuple[Wishes, asyncio.Task[Books]] | None = None

    async def launch(self, attempt: Attempt) -> Sequence[Instance]:
        wishes, books = self._next_round()
        wishes.attempts.append(attempt)
        if made := [each for each in (await books).instances if each.attempt == attempt.id]:
            return made
        raise ProviderError(
            "quota",
            "NoRoomInGroup",
            f"Worker group {attempt.node_type} is missing, suspended or at its maxReplicas, "
            f"or the cluster has {MAX_PODS:,} workers.",
        )

    async def instances(self) -> Sequence[Instance]:
        wishes, books = self._next_round()
        wishes.listing = True
        return (await books).instances

    async def set_up(self, node: str, instance: Instance, progress: Progress) -> None:
        """A pod starts Ray by itself."""

    async def terminate(self, instances: Sequence[Instance]) -> None:
        wishes, books = self._next_round()
        leaving = {name for each in instances for name in (each.id, each.name) if name}
        wishes.leaving |= leaving
        if spared := [host.pod for host in (await books).spared if host.among(leaving)]:
            raise ProviderError("unknown", "RayRestarted", f"Ray has just restarted in {', '.join(spared)}.")

    def _next_round(self) -> tuple[Wishes, asyncio.Future[Books]]:
        """Calls that come while a round is under way all share the one after it."""
        if self._next is None:
            wishes = Wishes()
            self._next = wishes, asyncio.create_task(self._in_turn(wishes))
        return self._next[0], asyncio.shield(self._next[1])

    async def _in_turn(self, wishes: Wishes) -> Books:
        async with self._turn:
            self._next = None
            books = await asyncio.to_thread(self._transact, wishes)
        self.listing_interval_s = LISTING_S + (0 if books.owing else books.pods / PODS_LISTED_PER_S)
        return books

    def _transact(self, wishes: Wishes) -> Books:
        snapshot = self._api.snapshot()
        for _ in range(CONFLICT_TRIES):
            books = Books(snapshot, wishes, self._settings.pending_timeout_s, self._site.private.note)
            try:
                if not self._site.shadow and (patch := books.patch()):
                    self._api.patch(patch)
                return books
            except ProviderError as error:
                if error.code not in ("Invalid", "Conflict"):
                    raise
                read, snapshot = snapshot.cluster.metadata, self._api.snapshot()
                if error.code == "Invalid" and snapshot.cluster.metadata == read:
                    raise  # A failed condition has the same code, but here none can have failed.
        raise ProviderError("throttled", "Conflict", "Something else keeps changing the RayCluster.")
