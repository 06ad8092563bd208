"""Hands Ray's workers and our launcher to `ray_nursery.py`, which has imported Ray already."""

import os
import sys


def hand_over(path, argv):
    import json
    import socket

    with socket.socket(socket.AF_UNIX) as nursery:
        nursery.connect(path)
        socket.send_fds(nursery, [b"."], [1, 2])
        nursery.sendall(json.dumps([argv, dict(os.environ)]).encode() + b"\n")
        exit_code = nursery.recv(1)
    os._exit(exit_code[0] if exit_code else 1)


if (path := os.environ.get("TEST_RAY_NURSERY")) and "--serialized-runtime-env" not in " ".join(sys.orig_argv):
    for index, word in enumerate(sys.orig_argv[:4]):
        if word.endswith(("/default_worker.py", "/process/launcher.py")):
            hand_over(path, sys.orig_argv[index:])
