"""A script that stands in for one of a raylet's Python agents, whose command it is given.

A raylet joins once each agent has written its ports to the session directory. The dashboard agent
is never run. The runtime-env agent takes this process over when the raylet first calls it.
"""

import os
import select
import socket
import sys


def _announce(flags: dict[str, str], name: str, port: int) -> None:
    path = f"{flags['--session-dir']}/{name}_port_{flags['--node-id']}"
    with open(f"{path}.new", "w") as file:
        file.write(str(port))
    os.rename(f"{path}.new", path)


def main(agent: list[str]) -> None:
    flags = dict(word.split("=", 1) for word in agent if "=" in word)
    raylet = sys.stdin  # A pipe that closes when the raylet ends.
    if "--runtime-env-agent-port" not in flags:
        for name in ("metrics_agent", "metrics_export", "dashboard_agent_listen"):
            _announce(flags, name, -1)
        raylet.read()
        return
    family, *_, address = socket.getaddrinfo(flags["--node-ip-address"], 0)[0]
    with socket.create_server(address, family=family) as listener:
        port = listener.getsockname()[1]
        _announce(flags, "runtime_env_agent", port)
        if raylet in select.select([listener, raylet], [], [])[0]:
            return
    os.execv(agent[0], [*agent, f"--runtime-env-agent-port={port}"])  # The raylet calls again.


if __name__ == "__main__":
    main(sys.argv[1:])
