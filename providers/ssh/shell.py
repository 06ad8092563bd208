"""Command lines, wrapped as Ray wraps them, because users' commands depend on it."""

import json
import posixpath
from collections.abc import Mapping
from shlex import quote


def in_login_shell(command: str) -> str:
    """An interactive login shell that has read `~/.bashrc`, which is where conda and CUDA come from."""
    script = f"source ~/.bashrc; export OMP_NUM_THREADS=1 PYTHONWARNINGS=ignore && ({command})"
    return f"bash --login -c -i {quote(script)}"


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={quote(value)}; " for name, value in variables.items())


def json_exports(variables: Mapping[str, object]) -> str:
    """Exports of those that are not empty."""
    compact = {name: json.dumps(value, separators=(",", ":")) for name, value in variables.items() if value}
    return "".join(f"export {name}={quote(value)};" for name, value in compact.items())


def parent_of(path: str) -> str:
    """A remote path's directory, quoted but for a leading `~/`."""
    parent = posixpath.dirname(path) or "."
    return f"~/{quote(parent[2:] or '.')}" if parent.partition("/")[0] == "~" else quote(parent)
