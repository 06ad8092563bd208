"""Getting into a real GCS, and what the user is told when that fails."""

import socket

import pytest
import trustme

from tests.support.ray_cluster import RayCluster
from tidegate.daemon.ray import gcs as gcs_module
from tidegate.daemon.ray.gcs import Gcs, RayProblem
from tidegate.events.errors import TidegateError


async def problem_with(address, env):
    async with Gcs(address, env) as gcs:
        with pytest.raises(RayProblem) as refused:
            await gcs.state()
    return refused.value


async def head_address(address, env):
    async with Gcs(address, env) as gcs:
        return await gcs.head_address()


@pytest.mark.parametrize(
    "address", ["", "head", "head:", ":6379", "head:99999", "http://head:8265", "ray://h:1"]
)
async def test_an_address_must_be_a_host_and_a_port(address):
    with pytest.raises(TidegateError, match="HOST:PORT"):
        Gcs(address, {})


async def test_missing_tls_files_are_named(tmp_path):
    with pytest.raises(TidegateError, match="RAY_TLS_CA_CERT must name a file"):
        Gcs("127.0.0.1:1", {"RAY_USE_TLS": "1"})
    with pytest.raises(TidegateError, match=r"RAY_TLS_CA_CERT: cannot read .*absent"):
        Gcs("127.0.0.1:1", {"RAY_USE_TLS": "true", "RAY_TLS_CA_CERT": str(tmp_path / "absent")})


async def test_a_closed_port_and_a_silent_one_are_unreachable(monkeypatch):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{port.getsockname()[1]}"
        assert "Connection refused" in str(await problem_with(address, {}))
        port.listen()
        monkeypatch.setattr(gcs_module, "CONNECT_TIMEOUT_S", 0.3)
        silent = await problem_with(address, {})
    assert (silent.reason, "no answer within 0.3 s" in str(silent)) == ("unreachable", True)


@pytest.mark.live
async def test_a_token_is_found_where_ray_looks_and_a_wrong_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with RayCluster() as ray:
        token = ray.variables["RAY_AUTH_TOKEN"]
        for env, words in [
            ({}, "needs a token"),
            ({"RAY_AUTH_TOKEN": "s3cret"}, "refused the token in RAY_AUTH_TOKEN"),
            ({"RAY_AUTH_TOKEN": "s3cret\né"}, "refused the token in RAY_AUTH_TOKEN"),
            ({"RAY_AUTH_TOKEN": token, "RAY_AUTH_MODE": "disabled"}, "RAY_AUTH_MODE=disabled"),
        ]:
            problem = await problem_with(ray.address, env)
            assert problem.reason == "unauthenticated"
            assert words in str(problem) and "s3cret" not in str(problem)
        file = tmp_path / ".ray" / "auth_token"
        file.parent.mkdir()
        file.write_text(f"\ufeff{token}\r\n")
        for env in {}, {"RAY_AUTH_TOKEN_PATH": str(file)}, {"RAY_AUTH_TOKEN": token}:
            assert await head_address(ray.address, env) == "127.0.0.1"


@pytest.mark.live
async def test_tls_without_tokens(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1", "localhost")
    tls = {"RAY_USE_TLS": "1"}
    for name, pem in [
        ("CA_CERT", authority.cert_pem),
        ("SERVER_CERT", certificate.cert_chain_pems[0]),
        ("SERVER_KEY", certificate.private_key_pem),
    ]:
        tls[f"RAY_TLS_{name}"] = str(tmp_path / name)
        pem.write_to_path(tmp_path / name)
    with RayCluster({**tls, "RAY_AUTH_MODE": "disabled"}) as ray:
        assert await head_address(ray.address, ray.variables) == "127.0.0.1"
        assert await head_address(ray.address, {**tls, "RAY_AUTH_TOKEN": "left over"}) == "127.0.0.1"
        assert "RAY_USE_TLS" in str(await problem_with(ray.address, {"RAY_AUTH_MODE": "disabled"}))
