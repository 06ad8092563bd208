"""Calls to AWS: one try each, paced to an account's default limits, with classified failures."""

import functools
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Final

from tidegate.events import FailureKind
from tidegate.providers.base import ProviderError
from tidegate.providers.calls import CALLS_AT_ONCE, CONNECT_TIMEOUT_S, READ_TIMEOUT_S, Calls, Rate
from tidegate.providers.ec2.request import Settings

Reply = dict[str, Any]

USUAL_RATE: Final = Rate(burst=50, per_s=5)
RATES: Final = {
    "run_instances": Rate(burst=5, per_s=2),
    "start_instances": Rate(burst=5, per_s=2),
    "describe_instances": Rate(burst=100, per_s=20),
    "create_tags": Rate(burst=100, per_s=10),
}
STALE_CREDENTIALS: Final = ("NoCredentialsError", "ExpiredToken", "RequestExpired", "AuthFailure")
PRICING_REGION: Final = "us-east-1"
"""One of the few that serve the price list. It knows the prices of the others."""

KINDS: Final[dict[FailureKind, str]] = {
    "no_capacity": """InsufficientInstanceCapacity InsufficientCapacity InsufficientHostCapacity
        InsufficientReservedInstanceCapacity InsufficientVolumeCapacity InsufficientFreeAddressesInSubnet
        InsufficientCapacityOnOutpost ReservationCapacityExceeded UnfulfillableCapacity SpotMaxPriceTooLow
        Unsupported""",
    "throttled": """RequestLimitExceeded RequestResourceCountExceeded Throttling ThrottlingException
        RequestThrottled""",
    "quota": "MaxSpotInstanceCountExceeded",
    "auth": """UnauthorizedOperation AuthFailure RequestExpired ExpiredToken ExpiredTokenException
        InvalidClientTokenId SignatureDoesNotMatch UnrecognizedClientException AccessDenied
        AccessDeniedException OptInRequired PendingVerification Blocked NoCredentialsError
        PartialCredentialsError CredentialRetrievalError ProfileNotFound TokenRetrievalError
        UnauthorizedSSOTokenError""",
    "bad_config": "ParamValidationError InvalidRegionError",
    "interrupted": "SpotInstanceTermination SpotInstanceShutdown ScheduledStop",
}
KIND_OF: Final = {code: kind for kind, codes in KINDS.items() for code in codes.split()}


def kind_of(code: str, *, our_fault: bool) -> FailureKind:
    """The code comes first: a lack of capacity, for one, arrives as a server error."""
    if code in KIND_OF:
        return KIND_OF[code]
    if code.endswith("LimitExceeded"):
        return "quota"
    return "bad_config" if our_fault else "unknown"


def classify(error: Exception) -> ProviderError:
    reply = getattr(error, "response", None)
    if not isinstance(reply, dict):
        code, status = type(error).__name__, 0
    else:
        code, status = reply["Error"].get("Code", ""), reply["ResponseMetadata"].get("HTTPStatusCode", 0)
    return ProviderError(kind_of(code, our_fault=400 <= status < 500 and status != 408), code, str(error))


def is_about_the_place(refusal: ProviderError) -> bool:
    """Whether another subnet may do, as when a placement group or a reservation is in one zone only.

    EC2 says so only in words, under general codes such as `InvalidParameterValue`.
    A policy that forbids one subnet names it by its ARN.
    """
    if refusal.code == "UnauthorizedOperation":
        return ":subnet/" in str(refusal)
    from_ec2 = refusal.kind == "bad_config" and refusal.code not in KIND_OF
    return from_ec2 and bool(re.search("zone|subnet", str(refusal), re.IGNORECASE))


def batches(items: Sequence[str], size: int) -> Iterator[list[str]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


_building = threading.Lock()
"""Clients may be shared between threads, but not the session that builds them."""


@functools.cache
def session() -> Any:
    """One for the process, since each takes a quarter of a second to load EC2's model."""
    import boto3

    return boto3.Session()


class Aws:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._calls = Calls(classify, USUAL_RATE, RATES)
        self._clients: dict[str, Any] = {}

    async def call(self, action: str, service: str = "ec2", /, **parameters: Any) -> Reply:
        return await self._calls.make(action, lambda: self._send(service, action, parameters))

    async def pages(self, action: str, key: str, /, **parameters: Any) -> list[Reply]:
        """The items under `key` of every page."""
        items = []
        while True:
            page = await self.call(action, **parameters)
            items += page.get(key, [])
            if not page.get("NextToken"):
                return items
            parameters["NextToken"] = page["NextToken"]

    def _send(self, service: str, action: str, parameters: dict[str, Any]) -> Reply:
        with _building:
            client = self._clients[service] = self._clients.get(service) or self._connect(service)
        try:
            reply: Reply = getattr(client, action)(**parameters)
        except Exception as error:
            if classify(error).code in STALE_CREDENTIALS:  # boto3 reads its files and variables only once.
                session.cache_clear()
                self._clients.clear()
            raise
        return reply

    def _connect(self, service: str) -> Any:
        from botocore.config import Config

        config = Config(
            retries={"total_max_attempts": 1},
            connect_timeout=CONNECT_TIMEOUT_S,
            read_timeout=READ_TIMEOUT_S,
            max_pool_connections=CALLS_AT_ONCE,
        )
        given = dict(self._settings.aws_credentials or {})
        if service != "ec2":
            given.pop("endpoint_url", None)
        region = PRICING_REGION if service == "pricing" else self._settings.region
        try:
            return session().client(service, region, config=config, **given)
        except (TypeError, ValueError) as error:
            raise ProviderError("bad_config", "InvalidSettings", f"provider: {error}") from None
