"""What a cluster's log is called in NATS. A user's text never becomes a wildcard or a separator."""

import hashlib
import re
from typing import Final, NamedTuple

from tidegate.events.base import Event, Fenced

ROOT: Final = "tidegate"
SHADOW_ROOT: Final = "tidegate-shadow"


def token(text: str) -> str:
    """The text itself if it is plain, else what is plain of it and a hash."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", text):
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', text[:40])}-{digest[:16]}"


class LogName(NamedTuple):
    """One log. That of shadow mode shares no stream or subject with the real one."""

    cluster: str
    shadow: bool = False

    @property
    def root(self) -> str:
        return SHADOW_ROOT if self.shadow else ROOT

    @property
    def prefix(self) -> str:
        return f"{self.root}.{token(self.cluster)}"

    @property
    def stream(self) -> str:
        return f"{self.root}_{token(self.cluster)}"

    @property
    def stored(self) -> str:
        return f"{self.prefix}.log.>"

    @property
    def live(self) -> str:
        """Where the server repeats each stored event, for subscribers that may not read the stream."""
        return f"{self.prefix}.live.>"

    @property
    def decisions(self) -> str:
        """The one fenced subject."""
        return f"{self.prefix}.log.decision"

    @property
    def presence(self) -> str:
        """Where the daemon in charge answers."""
        return f"{self.prefix}.presence"

    def subject(self, event: Event) -> str:
        if isinstance(event, Fenced):
            return self.decisions
        return f"{self.prefix}.log.{event.type}.{token(getattr(event, 'node', '_'))}"
