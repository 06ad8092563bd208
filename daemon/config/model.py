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
    unready: tuple[str, ...] = ()
    """Warnings that bear only on running a real cluster, and on no plan."""
    leaves_room: bool = False
    """The provider may know of resources that the file does not give."""

    @property
    def all_warnings(self) -> tuple[str, ...]:
        return self.warnings + self.unready

    @property
    def has_unpriced_type(self) -> bool:
        return any(t.price_per_hour is None and t.max_workers for t in self.cluster.node_types.values())

    def warn(self, *warnings: str) -> "Config":
        return replace(self, warnings=(*self.warnings, *warnings))
