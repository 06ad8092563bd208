"""One connection to NATS, which waits out outages and puts refusals into words."""

import asyncio
import logging
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Final, TypeVar
from urllib.parse import unquote, urlsplit

from nats import errors
from nats.aio.client import Client
from nats.js.errors import APIError, NoStreamResponseError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_exponential

from tidegate.events.errors import TidegateError
from tidegate.events.subjects import token

REQUEST_TIMEOUT_S: Final = 2
RETRY_WAIT_S: Final = 0.25
PING_INTERVAL_S: Final = 2
QUIET_OUTAGE_S: Final = 1
"""A shorter outage is not worth a line."""
JETSTREAM_OFF: Final = 10039
TOO_FEW_SERVERS: Final = 10005
NO_ROOM: Final = ("insufficient", "resource limits exceeded", "maximum bytes", "maximum messages", "no space")
"""JetStream's words for a server, account, stream or disk that is full. Its codes cover other faults too."""

T = TypeVar("T")
logger = logging.getLogger(__name__)

# The way in which nats-py starts TLS makes asyncio warn, of nothing, whenever such a connection ends.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))


class Link:
    """A connection that outlives its server's restarts."""

    def __init__(self, url: str, patience_s: float | None) -> None:
        self.client = Client()
        self.js = self.client.jetstream(timeout=REQUEST_TIMEOUT_S)
        self.full = asyncio.Event()
        """Set whenever a write is refused for want of room."""
        self.reconnects = 0
        self.on_reconnect: set[Callable[[], None]] = set()
        self._patience_s = patience_s
        self._waiting: dict[object, str] = {}
        self._denial: str | None = None
        self._failures_left: int | None = None
        try:
            self._urls = [urlsplit(each if "://" in each else f"nats://{each}") for each in url.split(",")]
            self._servers = [f"{u.scheme}://{u.netloc.rpartition('@')[2].strip()}" for u in self._urls]
            if not all(u.hostname and u.port != 0 and u.scheme in ("nats", "tls") for u in self._urls):
                raise ValueError
        except ValueError:
            raise TidegateError("a NATS address looks like nats://USER:PASSWORD@HOST:PORT") from None
        self.address = ", ".join(self._servers)
        """Without credentials."""

    @property
    def problem(self) -> str | None:
        """Why requests are waiting, in words."""
        return next(iter(self._waiting.values()), None)

    @property
    def server(self) -> dict[str, object]:
        """What the server said of itself."""
        return self.client._server_info

    @property
    def version(self) -> tuple[int, int]:
        server = self.client.connected_server_version
        return server.major or 0, server.minor or 0

    async def open(self) -> None:
        user, password = (
            unquote(part or "") or None for part in (self._urls[0].username, self._urls[0].password)
        )
        self._failures_left = 2 * len(self._servers)
        await self.client.connect(
            self._servers,
            name="tidegate",
            user=user,
            password=password,
            token=None if password else user,
            tls=_tls_context(),
            inbox_prefix=f"_INBOX.{token(user)}" if user and password else "_INBOX",
            error_cb=self._hear_error,
            reconnected_cb=self._hear_reconnect,
            max_reconnect_attempts=-1,
            reconnect_time_wait=RETRY_WAIT_S,  # type: ignore[arg-type]
            ping_interval=PING_INTERVAL_S,
        )
        self._failures_left = None

    async def ask(self, request: Callable[[], Awaitable[T]]) -> T:
        """Repeat a request until NATS gives a definite answer, or patience runs out."""
        retrying = AsyncRetrying(
            retry=retry_if_exception(_may_pass),
            wait=wait_exponential(multiplier=0.02, max=RETRY_WAIT_S),
            before_sleep=self._note_failure,
        )
        try:
            answer: T = await retrying(self.once, request)
        finally:
            waited = self._waiting.pop(retrying, None)
        if waited and not self._waiting:
            logger.info("NATS at %s works again", self.address)
        return answer

    async def once(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a request now or not at all: one buffered during an outage would arrive unchecked."""
        if self.client.is_closed:
            raise TidegateError(f"NATS at {self.address} ended the connection: {self.client.last_error}")
        if not self.client.is_connected:
            raise errors.ConnectionReconnectingError
        task = asyncio.current_task()
        assert task
        cancels = task.cancelling()
        try:
            return await request()
        finally:
            if task.cancelling() > cancels:  # Python 3.11's wait_for drops one that meets the answer.
                raise asyncio.CancelledError

    def _note_failure(self, state: RetryCallState) -> None:
        assert state.outcome
        error, waited_s = state.outcome.exception(), state.seconds_since_start or 0
        if self._denial:
            raise TidegateError(
                f"NATS at {self.address} does not allow these credentials that: {self._denial}"
            )
        if isinstance(error, APIError) and _is_full(error):
            self.full.set()
            problem = f"NATS at {self.address} has no room ({error.description})"
        elif isinstance(error, APIError) and error.description:
            problem = f"JetStream at {self.address} is not ready ({error.description})"
        elif self.client.is_connected:
            problem = f"JetStream at {self.address} does not answer"
        else:
            problem = f"NATS at {self.address} cannot be reached"
        if self._patience_s is not None and waited_s > self._patience_s:
            raise TidegateError(problem)
        if waited_s > QUIET_OUTAGE_S and self._patience_s is None:
            if problem not in self._waiting.values():
                logger.warning("%s. Nothing is launched or removed meanwhile", problem)
            self._waiting[state.retry_object] = problem

    async def _hear_error(self, error: Exception) -> None:
        text = str(error).removeprefix("nats: ").strip("'") or "no answer"
        if "permissions violation" in text.lower():
            self._denial = text  # The request itself only times out.
        if self._failures_left is None:
            return
        if "authorization" in text.lower():
            raise TidegateError(f"NATS at {self.address} refused the user name or password")
        self._failures_left -= 1
        if self._failures_left <= 0:  # The client would go on for ever.
            if isinstance(error, ConnectionError) and error.errno:
                text = os.strerror(error.errno)
            raise TidegateError(f"cannot connect to NATS at {self.address}: {text}")

    async def _hear_reconnect(self) -> None:
        self.reconnects += 1
        for listener in self.on_reconnect:
            listener()


@asynccontextmanager
async def connect(url: str, patience_s: float | None = None) -> AsyncIterator[Link]:
    """Connect now or say why not. Later outages are waited out, for that long or for ever."""
    link = Link(url, patience_s)
    try:
        await link.open()
        yield link
    except APIError as error:
        raise TidegateError(f"NATS at {link.address} refused a request: {error.description}") from None
    finally:
        with suppress(OSError, errors.Error):
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                await link.client.close()


def _is_full(error: APIError) -> bool:
    return any(words in (error.description or "") for words in NO_ROOM)


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, APIError):
        transient = error.code in (None, 429, 500, 503) and error.err_code != JETSTREAM_OFF
        return transient or error.err_code == TOO_FEW_SERVERS or _is_full(error)
    return isinstance(error, OSError | NoStreamResponseError | errors.ConnectionReconnectingError)


def _tls_context() -> ssl.SSLContext | None:
    ca, cert, key = (os.environ.get(f"TIDEGATE_NATS_{name}") for name in ("CA", "CERT", "KEY"))
    if not (ca or cert):
        return None
    try:
        context = ssl.create_default_context(cafile=ca)
        if cert:
            context.load_cert_chain(cert, key)
    except OSError as error:
        raise TidegateError(f"cannot use the files in TIDEGATE_NATS_CA, _CERT and _KEY: {error}") from None
    return context
