"""Calls to Google Cloud: one try each, paced, with classified failures."""

import json
import os
import threading
from collections.abc import Callable
from typing import Any, Final, TypeVar

from tidegate.events import FailureKind
from tidegate.providers.base import ProviderError
from tidegate.providers.calls import CALLS_AT_ONCE, READ_TIMEOUT_S, Calls, Rate
from tidegate.providers.gce.request import Settings, conformed

T = TypeVar("T")

RATE: Final = Rate(burst=500, per_s=15)
"""For each method. In any minute this stays below 1,500 calls, a project's smallest usual quota."""
SCOPES: Final = ["https://www.googleapis.com/auth/cloud-platform"]

KINDS: Final[dict[FailureKind, str]] = {
    "no_capacity": """ZONE_RESOURCE_POOL_EXHAUSTED ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS
        RESOURCE_POOL_EXHAUSTED IP_SPACE_EXHAUSTED IP_SPACE_EXHAUSTED_WITH_DETAILS""",
    "quota": "QUOTA_EXCEEDED quotaExceeded",
    "throttled": """rateLimitExceeded userRateLimitExceeded RATE_LIMIT_EXCEEDED resourceNotReady
        RESOURCE_OPERATION_RATE_EXCEEDED RESOURCE_NOT_READY conditionNotMet""",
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
    """Methods take the fields of their request, less the project and the zone."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._calls = Calls(classify, RATE, {})
        self._clients: dict[str, Any] = {}
        self._identity: tuple[Any, str] | None = None
        self._building = threading.RLock()

    async def call(self, client: str, method: str, /, **fields: Any) -> Any:
        def send() -> Any:
            request = {"project": self._sign_in()[1], "zone": self._settings.availability_zone, **fields}
            return getattr(self._client(client), method)(request, retry=None, timeout=READ_TIMEOUT_S)

        return await self._calls.make(f"{client}.{method}", send)

    async def parse(self, body: dict[str, Any]) -> Any:
        """An `Instance` message. An unknown key is named, since the library could only drop it."""

        def parse() -> Any:
            from google.protobuf.json_format import ParseDict, ParseError

            message = self._library().Instance
            try:
                return message.wrap(ParseDict(conformed(body, message.pb().DESCRIPTOR), message.pb()()))
            except ParseError as error:
                text = f"node_config: {str(error).splitlines()[0]}"
                raise ProviderError("bad_config", "InvalidNodeConfig", text) from None

        return await self._calls.make("parse", parse)

    async def billing(self, path: str, read: Callable[[Any], T], /, **query: Any) -> T:
        """What `read` makes of a page of the Cloud Billing API, whose own library is not worth its size."""

        def fetch() -> T:
            from google.api_core.exceptions import from_http_response
            from google.auth.transport.requests import AuthorizedSession

            root = _endpoint("CLOUDBILLING") or "https://cloudbilling.googleapis.com"
            with AuthorizedSession(self._sign_in()[0]) as session:  # type: ignore[no-untyped-call]
                reply = session.get(f"{root}/v1/{path}", params=query, timeout=READ_TIMEOUT_S)
            if not reply.ok:
                raise from_http_response(reply)  # type: ignore[no-untyped-call]
            return read(reply.json())

        return await self._calls.make("billing", fetch)

    def _library(self) -> Any:
        with self._building:
            from google.cloud import compute_v1

            return compute_v1

    def _client(self, name: str) -> Any:
        with self._building:
            if name not in self._clients:
                from requests.adapters import HTTPAdapter

                kind = getattr(self._library(), f"{name}Client")
                options = {"api_endpoint": _endpoint("COMPUTE")}
                self._clients[name] = client = kind(credentials=self._sign_in()[0], client_options=options)
                client.transport._session.mount("https://", HTTPAdapter(pool_maxsize=CALLS_AT_ONCE))
            return self._clients[name]

    def _sign_in(self) -> tuple[Any, str]:
        with self._building:
            if self._identity is None:
                credentials, project = _credentials(self._settings)
                if not (project := self._settings.project_id or project):
                    raise ProviderError("bad_config", "NoProject", "provider.project_id is not set")
                self._identity = credentials, project
            return self._identity


def _credentials(settings: Settings) -> tuple[Any, str | None]:
    import google.auth
    from google.oauth2 import credentials, service_account

    given = settings.gcp_credentials
    if given is None:
        return google.auth.default(SCOPES)
    if given.type == "credentials_token":
        return credentials.Credentials(given.credentials), None  # type: ignore[no-untyped-call]
    try:
        key = json.loads(given.credentials)
        account = service_account.Credentials.from_service_account_info(key, scopes=SCOPES)  # type: ignore[no-untyped-call]
    except (ValueError, AttributeError):
        raise ProviderError(
            "auth", "BadKey", "provider.gcp_credentials holds no service account key"
        ) from None
    return account, account.project_id


def _endpoint(api: str) -> str | None:
    """The variable that gcloud reads, as for Private Service Connect. Only its scheme and host count."""
    url = os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}")
    return "/".join(url.split("/")[:3]) if url else None
