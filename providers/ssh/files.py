"""The files that every worker gets: mounts, synced files and Ray's token."""

import hashlib
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Final, NamedTuple

from tidegate.events.private import PrivateFiles
from tidegate.providers.spec import ClusterSpec
from tidegate.providers.ssh.connection import CommandFailed, Connection
from tidegate.providers.ssh.shell import parent_of

TOKEN: Final = "~/.ray/auth_token"


class Copy(NamedTuple):
    remote: str
    local: str


def mounts(spec: ClusterSpec, private: PrivateFiles) -> list[Copy]:
    """`file_mounts`, and the head's token where `ray up` has not put it among them."""
    found = [Copy(remote, os.path.expanduser(local)) for remote, local in spec.file_mounts.items()]
    if TOKEN in spec.file_mounts or (spec.auth_mode or os.environ.get("RAY_AUTH_MODE")) == "disabled":
        return found
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        path = private.path(key := f"token-{private.digest(token.encode())}")
        if not path.exists():
            with private.open(key) as file:
                file.write(token.encode())
    else:
        path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or TOKEN).expanduser().resolve()
    return [*found, Copy(TOKEN, str(path))] if path.is_file() else found


def synced(spec: ClusterSpec) -> list[Copy]:
    """Those of `cluster_synced_files` that exist by now."""
    paths = map(os.path.expanduser, spec.cluster_synced_files)
    return [Copy(path, path) for path in paths if os.path.exists(path)]


def fingerprint(copies: Iterable[Copy]) -> str:
    """Changes when a file does, by rsync's own test of size and time. It blocks."""
    digest = hashlib.sha256()
    for copy in copies:
        for path in _files_under(copy.local):
            with suppress(OSError):
                status = os.stat(path)
                digest.update(repr((copy.remote, path, status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _files_under(top: str) -> Iterator[str]:
    if not os.path.isdir(top):
        yield top
    for directory, children, names in os.walk(top):
        children.sort()
        yield from (os.path.join(directory, name) for name in sorted(names))


def staging_directory(cluster: str) -> str:
    """Where files land on a Docker host, to be bind-mounted from there."""
    return f"/tmp/ray_tmp_mount/{cluster}"


async def send(link: Connection, copy: Copy, spec: ClusterSpec, docker: bool, timeout_s: float) -> None:
    remote, local = copy.remote, str(Path(copy.local).absolute())
    if not os.path.exists(local):
        raise CommandFailed(f"rsync {local} to {remote}", None, "there is no such file on the head")
    if os.path.isdir(local):
        remote, local = posixpath.join(remote, ""), os.path.join(local, "")
    if docker:
        remote = posixpath.join(staging_directory(spec.name), remote.lstrip("/"))
        parent = parent_of(remote.rstrip("/"))
        await link.shell(f"mkdir -p {parent} && chown -R {quote(link.user)} {parent}")
    else:
        await link.shell(f"mkdir -p {parent_of(remote)}")
    options = [f"--exclude={pattern}" for pattern in spec.rsync_exclude]
    options += [f"--filter=dir-merge,- {name}" for name in spec.rsync_filter]
    await link.copy(local, remote, options, timeout_s)
