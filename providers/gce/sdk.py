# mypy: allow-untyped-calls
"""All that touches Google's libraries. It blocks, and takes seconds to import.

They are imported here alone: two threads that begin at different ends of them see half-made modules.
"""

import json
import os
from typing import Any, Final

import google.auth
from google.api_core.exceptions import from_http_response
from google.auth.transport.requests import AuthorizedSession
from google.cloud import compute_v1
from google.oauth2 import credentials, service_account
from google.protobuf.json_format import ParseDict, ParseError
from requests.adapters import HTTPAdapter

from tidegate.providers.base import ProviderError
from tidegate.providers.calls import CALLS_AT_ONCE, READ_TIMEOUT_S
from tidegate.providers.gce.request import Settings, conformed

SCOPES: Final = ["https://www.googleapis.com/auth/cloud-platform"]
CONNECTIONS: Final = 4 * CALLS_AT_ONCE
BILLING_ENDPOINT: Final = "https://cloudbilling.googleapis.com"


class Session:
    """One sign-in, and the clients that use it."""

    def __init__(self, settings: Settings) -> None:
        self._credentials, own_project = _sign_in(settings)
        if not (project := settings.project_id or own_project):
            raise ProviderError("bad_config", "NoProject", "provider.project_id is not set")
        self._place = {"project": project, "zone": settings.availability_zone}
        self._clients = {
            name: self._connect(name) for name in ("Instances", "ZoneOperations", "MachineTypes")
        }

    def _connect(self, name: str) -> Any:
        options = {"api_endpoint": _endpoint("COMPUTE")}
        client = getattr(compute_v1, f"{name}Client")(credentials=self._credentials, client_options=options)
        # It would keep only ten connections, and warn of each further one.
        client.transport._session.mount(client.transport.host, HTTPAdapter(pool_maxsize=CONNECTIONS))
        return client

    def compute(self, client: str, method: str, fields: dict[str, Any]) -> Any:
        return getattr(self._clients[client], method)(
            self._place | fields, retry=None, timeout=READ_TIMEOUT_S
        )

    def billing(self, path: str, query: dict[str, Any]) -> Any:
        """A page of the Cloud Billing API, which is not worth a library of its own."""
        url = f"{_endpoint('CLOUDBILLING') or BILLING_ENDPOINT}/v1/{path}"
        with AuthorizedSession(self._credentials) as session:
            reply = session.get(url, params=query, timeout=READ_TIMEOUT_S)
        if not reply.ok:
            raise from_http_response(reply)
        return reply.json()

    @staticmethod
    def parse(body: dict[str, Any]) -> Any:
        message = compute_v1.Instance.pb()
        try:
            return compute_v1.Instance.wrap(ParseDict(conformed(body, message.DESCRIPTOR), message()))
        except ParseError as error:
            text = f"node_config: {str(error).splitlines()[0]}"
            raise ProviderError("bad_config", "InvalidNodeConfig", text) from None


def _sign_in(settings: Settings) -> tuple[Any, str | None]:
    given = settings.gcp_credentials
    if given is None:
        return google.auth.default(SCOPES)
    if given.type == "credentials_token":
        return credentials.Credentials(given.credentials), None
    try:
        key = json.loads(given.credentials)
        account = service_account.Credentials.from_service_account_info(key, scopes=SCOPES)
    except (ValueError, AttributeError):
        raise ProviderError(
            "auth", "BadKey", "provider.gcp_credentials holds no service account key"
        ) from None
    return account, account.project_id


def _endpoint(api: str) -> str | None:
    """The variable that gcloud reads, as for Private Service Connect. Only its scheme and host count."""
    url = os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api}")
    return "/".join(url.split("/")[:3]) if url else None
