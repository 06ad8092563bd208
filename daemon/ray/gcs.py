"""Calls to Ray's GCS. Each has a deadline, and fails only with a `RayProblem`."""

import os
from collections.abc import Mapping
from typing import Final, Literal, Self

import grpc
from google.protobuf.message import DecodeError

from tidegate.daemon.ray import wire
from tidegate.daemon.ray.access import find_token, open_channel
from tidegate.events.errors import TidegateError

CONNECT_TIMEOUT_S: Final = 5
CALL_TIMEOUT_S: Final = 15

Reason = Literal["unreachable", "unauthenticated", "other_autoscaler", "too_large"]
Metadata = tuple[tuple[str, str], ...]


class RayProblem(TidegateError):
    """Ray cannot be read just now, or is not ours to scale."""

    def __init__(self, reason: Reason, text: str) -> None:
        super().__init__(text)
        self.reason: Reason = reason


class Gcs:
    """The GCS at one address, whichever cluster runs there."""

    def __init__(self, address: str, env: Mapping[str, str] = os.environ) -> None:
        self.address = address
        self.session = ""
        """The id of the cluster last connected to. A replacement refuses calls that bear it."""
        self._env = env
        self._channel = open_channel(address, env)
        self._metadata: Metadata | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()

    async def connect(self) -> Metadata:
        """Find out which cluster is there, and whether it wants our token. One without refuses it."""
        token, source = find_token(self._env)
        usable = token and token.isascii() and token.isprintable()
        for credentials in [(("authorization", f"Bearer {token}"),), ()] if usable else [()]:
            try:
                reply = await self._send(wire.GET_CLUSTER_ID, {}, credentials, CONNECT_TIMEOUT_S)
                metadata = (*credentials, ("ray_cluster_id", reply.cluster_id.hex()))
                await self._send(wire.KV_GET, {}, metadata, CONNECT_TIMEOUT_S)
            except RayProblem as problem:
                if problem.reason != "unauthenticated":
                    raise
            else:
                self.session, self._metadata = reply.cluster_id.hex(), metadata
                return metadata
        cause = f"refused the token in {source}" if token else f"needs a token ({source})"
        raise RayProblem(
            "unauthenticated",
            f"Ray at {self.address} {cause}. Set RAY_AUTH_TOKEN to what `ray get-auth-token` prints "
            "on the head, or RAY_AUTH_TOKEN_PATH to a file that holds it.",
        )

    async def call(
        self, method: wire.Method, timeout_s: float = CALL_TIMEOUT_S, **fields: object
    ) -> wire.Message:
        metadata = self._metadata or await self.connect()
        try:
            return await self._send(method, fields, metadata, timeout_s)
        except RayProblem as problem:
            if problem.reason != "unauthenticated":
                raise
        session, self._metadata = dict(metadata)["ray_cluster_id"], None
        metadata = await self.connect()
        if self.session != session:
            raise RayProblem("unreachable", f"the Ray cluster at {self.address} was replaced by a new one")
        return await self._send(method, fields, metadata, timeout_s)  # Only the token had changed.

    async def call_raylet(self, address: str, method: wire.Method, timeout_s: float) -> wire.Message:
        """One call to a raylet of this cluster, which takes the same credentials."""
        async with Gcs(address, self._env) as raylet:
            return await raylet._send(method, {}, self._metadata or await self.connect(), timeout_s)

    async def state(self) -> wire.Message:
        return (await self.call(wire.GET_STATE)).cluster_resource_state

    async def head_address(self) -> str:
        """The head's IP address as Ray knows it, or "" until its raylet has joined."""
        nodes = (await self.state()).node_states
        return next((node.node_ip_address for node in nodes if wire.HEAD in node.total_resources), "")

    async def get(self, *keys: bytes, namespace: bytes = b"") -> dict[bytes, bytes]:
        """Those of the keys that Ray's key-value store holds."""
        reply = await self.call(wire.KV_GET, keys=keys, namespace=namespace)
        return {pair.key: pair.value for pair in reply.results}

    async def put(self, key: bytes, value: bytes, namespace: bytes, overwrite: bool = True) -> bool:
        """Store a value, and say whether the key is new."""
        reply = await self.call(wire.KV_PUT, key=key, value=value, namespace=namespace, overwrite=overwrite)
        return bool(reply.added)

    async def _send(
        self, method: wire.Method, fields: Mapping[str, object], metadata: Metadata, timeout_s: float
    ) -> wire.Message:
        request = method.request(**fields).SerializeToString()
        try:
            data = await self._channel.unary_unary(method.path)(request, metadata=metadata, timeout=timeout_s)
            reply = method.reply.FromString(data)
        except grpc.aio.AioRpcError as error:
            raise self._problem(error, timeout_s) from None
        except DecodeError:
            raise RayProblem("unreachable", f"what answers at {self.address} is not Ray's GCS") from None
        if hasattr(reply, "status") and reply.status.code:
            text = f"Ray at {self.address} answered {method.path} with status {reply.status.code}"
            raise RayProblem("unreachable", text)
        return reply

    def _problem(self, error: grpc.aio.AioRpcError, timeout_s: float) -> RayProblem:
        match error.code():
            case grpc.StatusCode.UNAUTHENTICATED:
                return RayProblem("unauthenticated", f"Ray at {self.address} refused our token")
            case grpc.StatusCode.RESOURCE_EXHAUSTED:
                return RayProblem("too_large", f"Ray at {self.address} has more to report than gRPC carries")
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                cause = f"no answer within {timeout_s:g} s"
            case _:
                cause = (error.details() or error.code().name).rpartition(": ")[2].rstrip(".")
        return RayProblem(
            "unreachable",
            f"cannot reach Ray at {self.address} ({cause}). Check that the head is running, that this "
            "is its GCS port, and that RAY_USE_TLS is set as on the head.",
        )
