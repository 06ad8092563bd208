"""A cluster file, as it is understood."""

from msgspec import Struct
from msgspec.structs import replace

from tidegate.events import Cluster
from tidegate.providers.spec import ClusterSpec


class Config(Struct, frozen=True, kw_only=True):
    """`cluster` is for the log and holds no secret. `spec` is for the provider, and does."""

    cluster: Cluster
    spec: ClusterSpec
    warnings: tuple[str, ...] = ()
    """For the terminal or the journal, never for the log."""
    bootstrapped: bool = False
    """`ray up` wrote the file, so what Ray fills in is there already."""

    def warn(self, *warnings: str) -> "Config":
        return replace(self, warnings=(*self.warnings, *warnings))
