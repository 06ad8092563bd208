"""Which pod is whose. It is kept on the RayCluster, so that it changes in one patch with `replicas`.

The operator knows only a count, and names its pods later. The ledger gives every counted replica
an identity from the moment that it is asked for.
"""

import base64
import zlib
from collections.abc import Collection
from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Struct

from tidegate.events import Instance
from tidegate.providers.kuberay.objects import Metadata

ANNOTATION: Final = "tidegate/nodes"
MAX_PODS: Final = 5_000
"""Their ledger takes a third of the 256 KiB that Kubernetes allows an object's annotations."""
MAX_ENDED: Final = 200
MAX_UNPACKED_BYTES: Final = 4_000_000


class Host(Struct, omit_defaults=True):
    id: str
    """Our node id, or the pod's name if it was adopted."""
    pod: str = ""
    released: bool = False
    """It was terminated, and waits for the other hosts of its replica."""

    def among(self, ids_and_pods: Collection[str]) -> bool:
        return self.id in ids_and_pods or self.pod in ids_and_pods


class Replica(Struct, omit_defaults=True):
    hosts: list[Host]
    attempt: str = ""
    name: str = ""
    """Only if it has several hosts."""
    asked_s: int | None = None
    """Until it has pods: when it was asked for."""


class Account(Struct, omit_defaults=True):
    """One worker group."""

    replicas: list[Replica] = []
    owed: list[int] = []
    """Replicas that have ended but that the operator still counts, each with when to take it back."""


class Ledger(Struct, omit_defaults=True):
    uid: str
    groups: dict[str, Account] = {}
    ended: list[Instance] = []
    """The most recent ones, so that a listing can say why and a repeated attempt makes nothing."""


def read_ledger(metadata: Metadata) -> Ledger:
    """One that is missing, damaged or copied from another cluster is empty: all pods are then adopted."""
    with suppress(ValueError, zlib.error, msgspec.DecodeError):
        packed = base64.b64decode((metadata.annotations or {}).get(ANNOTATION, ""))
        ledger = msgspec.json.decode(zlib.decompressobj().decompress(packed, MAX_UNPACKED_BYTES), type=Ledger)
        if ledger.uid == metadata.uid:
            return ledger
    return Ledger(metadata.uid)


def packed(ledger: Ledger) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(ledger))).decode()
