"""A view in storable form: a cache for a quick start, and the beginning of a trimmed log."""

import hashlib
from datetime import datetime
from pathlib import Path
from typing import Final

from msgspec import Raw, Struct, json

from tidegate import events
from tidegate.daemon.core.evolve import evolve
from tidegate.daemon.core.restate import restate
from tidegate.daemon.core.view import View
from tidegate.events.codec import ANY_EVENT, encode


def _fingerprint() -> str:
    sources = [*Path(events.__file__).parent.glob("*.py"), *Path(__file__).parent.rglob("*.py")]
    digests = sorted(hashlib.sha256(source.read_bytes()).digest() for source in sources)
    return hashlib.sha256(b"".join(digests)).hexdigest()[:16]


CODE: Final = _fingerprint()
"""Changes with any code that might fold the same events into another view."""


class Snapshot(Struct, frozen=True, kw_only=True, tag_field="type", tag="snapshot"):
    """The cluster after event `seq`. Only `view` may change its layout between versions."""

    seq: int
    at: datetime
    fence: int
    numbered: int
    code: str
    view: Raw
    restated: Raw
    """Events that tell what existed then, from which any later version can build its own view."""

    @property
    def exact(self) -> bool:
        """Whether `restore` gives the very view that was taken."""
        return self.code == CODE


def take(view: View) -> Snapshot:
    return Snapshot(
        seq=view.seq,
        at=view.at,
        fence=view.fence,
        numbered=view.numbered,
        code=CODE,
        view=Raw(encode(view)),
        restated=Raw(encode(restate(view))),
    )


def restore(snapshot: Snapshot) -> View:
    if snapshot.exact:
        return json.decode(snapshot.view, type=View)
    view = View()
    for event in json.decode(snapshot.restated, type=list[ANY_EVENT]):  # type: ignore[valid-type]
        evolve(view, event)
    view.seq, view.at = snapshot.seq, snapshot.at
    view.fence, view.numbered = snapshot.fence, snapshot.numbered
    return view
