"""One machine, reached with the system's `ssh` and `rsync`, so that `~/.ssh/config` counts as for Ray."""

import asyncio
import os
import secrets
import shlex
import signal
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Final, Self

from tidegate.events.private import PrivateFiles
from tidegate.providers.spec import Auth
from tidegate.providers.ssh.shell import in_login_shell

COMMAND_TIMEOUT_S: Final = 4 * 3600
"""A backstop. A node's join deadline normally ends its set-up long before."""
QUERY_TIMEOUT_S: Final = 120
HEAD_BYTES: Final = 256 * 1024
TAIL_BYTES: Final = 64 * 1024
"""Of a command's output, so much of the start and of the end is kept."""
SHOWN_LINES: Final = 20
CONNECTION_FAILED: Final = 255
ANSWER: Final = "answer: "
REAP_TIMEOUT_S: Final = 2

OPTIONS: Final = (
    "BatchMode=yes",
    "IdentitiesOnly=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "GlobalKnownHostsFile=/dev/null",
    "ControlMaster=auto",
    "ControlPersist=2",
    "LogLevel=ERROR",
)


class CommandFailed(Exception):
    """Its text has the command, how it ended and its last output."""

    def __init__(self, command: str, exit_code: int | None, ending: str, output: str = "") -> None:
        last = "\n".join(output.strip().splitlines()[-SHOWN_LINES:])
        self.summary = f"{ending}: {command}"
        self.exit_code = exit_code
        super().__init__(f"{self.summary}\n{last}".strip())


class Connection:
    """Runs commands, and writes each with its output to a private file. Raises `CommandFailed`.

    Its host key and sockets lie among the private files too, and `ssh` runs there, since a socket's
    whole path could be too long. Leaving its context removes the key; `ssh` removes the sockets.
    """

    def __init__(self, address: str, auth: Auth, private: PrivateFiles, key: str) -> None:
        self.user = auth.ssh_user
        self._address, self._auth = address, auth
        self._private, self._key = private, key
        self._host_key = private.path(f"ssh-{secrets.token_hex(8)}")
        self._logins = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.forget_host_key()

    def log_in_again(self) -> None:
        """The next command gets a new login, and so the groups that the last one added the user to."""
        self._logins += 1

    def forget_host_key(self) -> None:
        """Otherwise the first key seen is the only one accepted."""
        self._host_key.unlink(missing_ok=True)

    def write(self, line: str) -> None:
        with self._private.open(self._key) as file:
            file.write(f"{line}\n".encode())

    async def run(self, script: str, shown: str, timeout_s: float = COMMAND_TIMEOUT_S) -> str:
        """Run a POSIX script on a terminal, so that it ends when the connection does."""
        remote = f"sh -c {shlex.quote(script)}"
        return await self._execute([*self._ssh(), "-tt", "--", self._address, remote], shown, timeout_s)

    async def shell(self, command: str, timeout_s: float = QUERY_TIMEOUT_S) -> str:
        return await self.run(in_login_shell(command), command, timeout_s)

    async def query(self, command: str) -> str:
        """The one line that a command prints, if any, told apart from what the login shell prints."""
        script = in_login_shell(f"""printf '{ANSWER}%s\\n' "$({command})" """)
        output = await self.run(script, command, QUERY_TIMEOUT_S)
        return output.rpartition(ANSWER)[2].partition("\n")[0].strip()

    async def copy(self, source: str, target: str, options: Sequence[str], timeout_s: float) -> None:
        """`source` is an absolute path."""
        host = f"[{self._address}]" if ":" in self._address else self._address
        rsync = ["rsync", "--rsh", shlex.join(self._ssh()), "-az", *options, "--", source, f"{host}:{target}"]
        await self._execute(rsync, f"rsync {source} to {target}", timeout_s)

    def _ssh(self) -> list[str]:
        key = self._auth.ssh_private_key
        own = (
            f"ControlPath={self._host_key.name}.{self._logins}",
            f"UserKnownHostsFile={self._host_key.name}",
            f"StrictHostKeyChecking={'yes' if self._host_key.exists() else 'no'}",
        )
        options = [word for option in (*OPTIONS, *own) for word in ("-o", option)]
        identity = ["-i", os.path.abspath(os.path.expanduser(key))] if key else []
        return ["ssh", *identity, *options, "-l", self.user]

    async def _execute(self, arguments: Sequence[str], shown: str, timeout_s: float) -> str:
        self.write(f"$ {shown}")
        with self._private.open(self._key) as file:
            output = _Output(file)
            try:
                async with asyncio.timeout(timeout_s):
                    code = await _run(arguments, self._private.directory, output)
            except TimeoutError:
                raise CommandFailed(shown, None, f"not done after {timeout_s:g} s", output.text) from None
            except (OSError, ValueError) as error:
                raise CommandFailed(shown, None, f"{arguments[0]} could not be run", str(error)) from None
            finally:
                output.finish()
        if code == CONNECTION_FAILED or code < 0:
            raise CommandFailed(shown, None, "no connection, or exit code 255", output.text)
        if code:
            raise CommandFailed(shown, code, f"exit code {code}", output.text)
        return output.text


class _Output:
    """Writes a command's output as it comes, but of a flood only the start and the end."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._tail, self._size = file, b"", 0

    @property
    def text(self) -> str:
        return self._tail.decode(errors="replace")

    def add(self, data: bytes) -> None:
        data = data.replace(b"\r\n", b"\n")
        self._file.write(data[: max(0, HEAD_BYTES - self._size)])
        self._tail = (self._tail + data)[-TAIL_BYTES:]
        self._size += len(data)

    def finish(self) -> None:
        if (unwritten := self._size - HEAD_BYTES) > TAIL_BYTES:
            self._file.write(f"\n[{unwritten - TAIL_BYTES:,} bytes left out]\n".encode())
        if unwritten > 0:
            self._file.write(self._tail[-unwritten:])
        if self._tail and not self._tail.endswith(b"\n"):
            self._file.write(b"\n")


async def _run(arguments: Sequence[str], directory: Path, output: _Output) -> int:
    process = await asyncio.create_subprocess_exec(
        *arguments,
        cwd=directory,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout
    try:
        while data := await process.stdout.read(TAIL_BYTES):
            output.add(data)
        return await process.wait()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.communicate(), REAP_TIMEOUT_S)
