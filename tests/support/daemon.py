"""A real `tidegate run` or `tidegate worker`, in its own process."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from tidegate.daemon.runtime.place import Place
from tidegate.daemon.runtime.reader import open_reader

TIDEGATE = str(Path(sys.executable).with_name("tidegate"))


def read_log(state_dir, question, nats=None):
    """The answer of an async function of a `Reader`. It works from inside a running loop too."""

    async def ask():
        async with open_reader(Place(Path(state_dir), nats)) as reader:
            return await question(reader)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


async def all_events(reader):
    base = await reader.base()
    return [event async for batch in reader.events(base.seq if base else 0) for event in batch]


class Daemon:
    """Pass `--ray-address` among `args`. Metrics are off unless `--metrics` is."""

    def __init__(self, file, state_dir, *args, env=None, command="run"):
        self.state_dir = Path(state_dir)
        self._command = [TIDEGATE, command, str(file), "--state-dir", str(state_dir), *map(str, args)]
        self._env = {"TIDEGATE_METRICS": "off", **(env or os.environ)}
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    def start(self):
        """Also after `kill` or `stop`. `output` begins anew."""
        self._output.truncate(0)
        self.process = subprocess.Popen(
            self._command, env=self._env, stdout=self._output, stderr=self._output
        )
        return self

    @property
    def output(self):
        return os.pread(self._output.fileno(), 2**24, 0).decode()

    def wait_for(self, text, times=1, timeout_s=60):
        deadline = time.monotonic() + timeout_s
        while True:
            ended = self.process.poll() is not None
            if self.output.count(text) >= times:
                return
            assert not ended and time.monotonic() < deadline, f"no {text!r} in:\n{self.output}"
            time.sleep(0.02)

    def wait_until_scaling(self, times=1):
        self.wait_for("Reading the load of Ray", times)

    def exit_code(self, timeout_s=60):
        return self.process.wait(timeout_s)

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        return self.exit_code()

    def servers(self):
        """The nats-server on this state directory, even one that outlived its daemon."""
        arguments = ["--config", str(self.state_dir.resolve() / "nats/server.conf")]
        return [
            each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[1:] == arguments
        ]

    def view(self):
        return read_log(self.state_dir, lambda reader: reader.view())

    def events(self, kind=object):
        return [event for event in read_log(self.state_dir, all_events) if isinstance(event, kind)]

    __enter__ = start

    def __exit__(self, failed, *_):
        self.signal(signal.SIGCONT)
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.exit_code(20)
        self.kill()
        if self._command[1] == "run" and "--nats" not in self._command and self.process.returncode < 0:
            for server in self.servers():
                server.kill()
        output = self.output
        self._output.close()
        print(output)
        assert failed or "Traceback" not in output
