"""What a long-running process tells its manager."""

import asyncio
import socket

from tidegate.daemon.runtime import service


async def test_a_start_that_hangs_is_reported_as_done_with_what_it_waits_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notices")
    monkeypatch.setenv("WATCHDOG_USEC", "30000")
    monkeypatch.setattr(service, "START_S", 0.1)
    heard = []
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as manager:
        manager.bind("notices")

        async def never_ready():
            while b"READY=1\nSTATUS=NATS has no quorum" not in heard:
                heard.append(await asyncio.get_running_loop().sock_recv(manager, 4096))

        process = service.Service()
        process.status = lambda: "NATS has no quorum"
        async with asyncio.timeout(30):
            await process.run(never_ready())
    assert heard[-1].startswith(b"READY=1")
