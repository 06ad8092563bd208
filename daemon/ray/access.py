"""How to be let into the GCS: the token and the TLS files that Ray's own variables name."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import grpc

from tidegate.events.errors import TidegateError

MAX_REPLY_BYTES: Final = 512 * 2**20
"""The most that Ray itself sends."""
POD_TOKEN_PATH: Final = "/var/run/secrets/ray.io/serviceaccount/token"

_CHANNEL_OPTIONS: Final = (
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
)


def open_channel(address: str, env: Mapping[str, str], blocking: bool = False) -> Any:
    """A channel that connects when it is first used, and again whenever it must."""
    host, _, port = address.rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 2**16):
        raise TidegateError(f"Ray's address must be the HOST:PORT of its GCS, not {address!r}")
    api: Any = grpc if blocking else grpc.aio
    target = f"dns:///{address}"
    if not _is_on(env, "RAY_USE_TLS"):
        return api.insecure_channel(target, _CHANNEL_OPTIONS)
    files = (_tls_file(env, f"RAY_TLS_{name}") for name in ("CA_CERT", "SERVER_KEY", "SERVER_CERT"))
    return api.secure_channel(target, grpc.ssl_channel_credentials(*files), _CHANNEL_OPTIONS)


def find_token(env: Mapping[str, str]) -> tuple[str, str]:
    """The token, or "" without one, and where it was looked for."""
    if env.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return "", "RAY_AUTH_MODE=disabled"
    if token := env.get("RAY_AUTH_TOKEN", "").strip():
        return token, "RAY_AUTH_TOKEN"
    default = POD_TOKEN_PATH if _is_on(env, "RAY_ENABLE_K8S_TOKEN_AUTH") else "~/.ray/auth_token"
    path = Path(env.get("RAY_AUTH_TOKEN_PATH") or default).expanduser()
    with suppress(OSError):
        return path.read_text("utf-8-sig", errors="replace").strip(), str(path)
    return "", f"{path} cannot be read"


def _is_on(env: Mapping[str, str], name: str) -> bool:
    return env.get(name, "").lower() in ("1", "true")


def _tls_file(env: Mapping[str, str], name: str) -> bytes:
    if not env.get(name):
        raise TidegateError(f"RAY_USE_TLS is on, so {name} must name a file")
    try:
        return Path(env[name]).read_bytes()
    except OSError as error:
        raise TidegateError(f"{name}: cannot read {env[name]}: {error.strerror}") from error
