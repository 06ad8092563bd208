"""A process that imports Ray once, and forks to run each script that `ray_site/` hands it.

That takes a node or a worker from over a second of CPU to about a tenth.
"""

import json
import os
import runpy
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress


def run_for(client):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    _, (stdout, stderr), _, _ = socket.recv_fds(client, 1, 2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    sys.argv, env = json.loads(client.makefile().readline())
    os.environ.clear()
    os.environ.update(env)
    threading.Thread(target=lambda: (client.recv(1), os._exit(1)), daemon=True).start()  # Share its fate.
    exit_code = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        exit_code = int(bool(stop.code))
    except BaseException:
        traceback.print_exc()
        exit_code = 1
    with suppress(OSError):
        sys.stdout.flush()
        client.send(bytes([exit_code]))
    os._exit(exit_code)


def main(path):
    server = socket.create_server(path, family=socket.AF_UNIX, backlog=256)
    print(flush=True)
    import ray._private.node
    import ray._private.runtime_env.setup_hook  # noqa: F401

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        client, _ = server.accept()
        if os.fork() == 0:
            server.close()
            run_for(client)
        client.close()


if __name__ == "__main__":
    main(sys.argv[1])
