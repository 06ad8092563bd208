"""Calls to Google Cloud: one try each, paced, with classified failures."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final, TypeVar

from tidegate.events import FailureKind
from tidegate.providers.base import ProviderError
from tidegate.providers.calls import Calls, Rate
from tidegate.providers.gce.request import Settings

if TYPE_CHECKING:
    from tidegate.providers.gce.sdk import Session

T = TypeVar("T")

RATE: Final = Rate(burst=500, per_s=15)
"""For each method. In any minute this stays below 1,500 calls, a project's smallest usual quota."""

KINDS: Final[dict[FailureKind, str]] = {
    "no_capacity": """ZONE_RESOURCE_POOL_EXHAUSTED ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS
        RESOURCE_POOL_EXHAUSTED IP_SPACE_EXHAUSTED IP_SPACE_EXHAUSTED_WITH_DETAILS""",
    "quota": "QUOTA_EXCEEDED quotaExceeded",
    "throttled": """rateLimitExceeded userRateLimitExceeded RATE_LIMIT_EXCEEDED resourceNotReady
        RESOURCE_OPERATION_RATE_EXCEEDED RESOURCE_NOT_READY""",
    "auth": "DefaultCredentialsError RefreshError MalformedError",
}
KIND_OF: Final = {code: kind for kind, codes in KINDS.items() for code in codes.split()}
KIND_OF_STATUS: Final[dict[int, FailureKind]] = {401: "auth", 403: "auth", 408: "unknown", 429: "throttled"}
ONCE_DONE: Final[dict[FailureKind, FailureKind]] = {"throttled": "quota", "unknown": "no_capacity"}
"""A failed operation leaves no doubt, and repeating its request would only return it again."""


def _failure(code: str, status: int, text: str) -> ProviderError:
    """The code comes first: throttling, for one, has the status of a missing permission."""
    by_status = KIND_OF_STATUS.get(status, "bad_config" if 400 <= status < 500 else "unknown")
    return ProviderError(KIND_OF.get(code, by_status), code, text)


def classify(error: Exception) -> ProviderError:
    reasons = [each.get("reason") for each in getattr(error, "errors", ()) if isinstance(each, dict)]
    code = next(filter(None, reasons), type(error).__name__)
    return _failure(code, getattr(error, "code", None) or 0, str(error))


def failure_of(operation: Any) -> ProviderError | None:
    """An operation that failed is `DONE` like any other, and fetching it raises nothing."""
    for each in operation.error.errors:
        kind = _failure(each.code, operation.http_error_status_code, "").kind
        return ProviderError(ONCE_DONE.get(kind, kind), each.code, each.message)
    return None


class Google:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._calls = Calls(classify, RATE, {})
        self._session: Session | None = None
        self._signing_in = threading.Lock()

    async def call(self, client: str, method: str, /, **fields: Any) -> Any:
        """`fields` are those of the method's request, less the project and the zone."""
        action = f"{client}.{method}"
        return await self._calls.make(action, lambda: self._signed_in().compute(client, method, fields))

    async def parse(self, body: dict[str, Any]) -> Any:
        """An `Instance` message. An unknown key is named, since the library could only drop it."""
        return await self._calls.make("parse", lambda: self._signed_in().parse(body))

    async def billing(self, path: str, read: Callable[[Any], T], /, **query: Any) -> T:
        """What `read` makes of a page. Pages are large, so it runs in the call's thread."""
        return await self._calls.make("billing", lambda: read(self._signed_in().billing(path, query)))

    def _signed_in(self) -> "Session":
        from tidegate.providers.gce.sdk import Session

        with self._signing_in:
            self._session = self._session or Session(self._settings)
            return self._session
