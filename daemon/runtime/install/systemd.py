"""The shipped units, fitted to this machine, and the systemctl calls that start and remove them."""

import os
import pwd
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from pathlib import Path
from typing import Final

from tidegate.daemon.runtime.install.wishes import Manager, Wishes
from tidegate.daemon.runtime.place import SYSTEM_STATE_DIR, Place
from tidegate.events.errors import TidegateError

DAEMON: Final = "tidegate.service"
WORKER: Final = "tidegate-worker@.service"
NATS: Final = "tidegate-nats.service"
CALL_TIMEOUT_S: Final = 900
"""A start may have to wait for NATS to check a large store."""
JOURNAL_LINES: Final = 5
OLDEST_VERSION: Final = 239
"""The first that understands the units' system call filter."""

_SANDBOX: Final = re.compile(r"^# Sandbox\..*?\n\n", re.DOTALL | re.MULTILINE)


def best_manager() -> Manager:
    if not Path("/run/systemd/system").is_dir() or _version() < OLDEST_VERSION:
        return Manager.NONE
    if os.geteuid() == 0 or _works("sudo", "-n", "true"):
        return Manager.SYSTEM
    lingers = _works("loginctl", "--no-ask-password", "enable-linger")  # Or it would stop at logout.
    return Manager.USER if lingers and _works("systemctl", "--user", "show-environment") else Manager.NONE


class Systemd:
    """The system's manager or the user's. Under a `root`, files are written and nothing is started."""

    def __init__(self, manager: Manager, root: Path | None) -> None:
        self._for_user, self._root = manager is Manager.USER, root
        self._scope = ["--user"] if self._for_user else []
        self._sudo = [] if self._for_user or root or os.geteuid() == 0 else ["sudo"]
        own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        etc = own if self._for_user else Path("/etc")
        self._environment_file = etc / "tidegate/environment"
        self._units = self._rooted(etc / "systemd" / manager.value)
        self._target = "default.target" if self._for_user else "multi-user.target"
        self._wants = self._units / f"{self._target}.wants"

    def install(self, wishes: Wishes, environment: Mapping[str, str], hosts_raylets: bool) -> list[str]:
        state_dir = Path(environment["TIDEGATE_STATE_DIR"])
        if state_dir != SYSTEM_STATE_DIR:
            Place(self._rooted(state_dir)).make()
        lines = (f"{name}={_quoted(value, '$`')}\n" for name, value in sorted(environment.items()))
        self._write(self._rooted(self._environment_file), "".join(lines), "600")
        for name in (DAEMON, WORKER, NATS):
            self._write(self._units / name, self._fitted(name, environment, hosts_raylets), "644")
        workers = [WORKER.replace("@", f"@{number}") for number in range(1, wishes.workers + 1)]
        wanted = [*[NATS] * bool(wishes.nats_config), DAEMON, *workers]
        self._disable([name for name in self._enabled() if name not in wanted])
        self._run("mkdir", "-p", self._wants)
        for name in wanted:  # What `systemctl enable` does, which cannot do it for a user under a root.
            self._run("ln", "-sf", f"../{re.sub(r'@[0-9]+', '@', name)}", self._wants / name)
        if self._root:
            return [f"Wrote the units to {self._units}."]
        self._systemctl("daemon-reload")
        for name in wanted:
            self._restart(name)
        status = self._systemctl("show", "--value", "--property=StatusText", DAEMON)
        journal = " ".join(["journalctl", *self._scope, "-f", "-u", "tidegate"])
        return [f"Started {', '.join(wanted)}: {status}", f"Follow it with `{journal}` or `tidegate status`."]

    def uninstall(self) -> list[str]:
        if not (self._units / DAEMON).exists():
            return []
        self._disable(sorted({DAEMON, *self._enabled()}))
        units = [self._units / name for name in (DAEMON, WORKER, NATS)]
        self._run("rm", "-f", *units, self._rooted(self._environment_file))
        if not self._root:
            self._systemctl("daemon-reload")
        return [f"Removed the units from {self._units}."]

    def _fitted(self, name: str, environment: Mapping[str, str], hosts_raylets: bool) -> str:
        text = (files("tidegate") / "systemd" / name).read_text()
        state_dir = environment["TIDEGATE_STATE_DIR"]
        temporary = [f"-{environment[key]}" for key in ("TMPDIR", "RAY_TMPDIR") if environment.get(key)]
        settings = {
            "User": None if self._for_user else pwd.getpwuid(os.geteuid()).pw_name,
            "WorkingDirectory": f"-{Path.cwd()}",
            "EnvironmentFile": str(self._environment_file),
            "ReadWritePaths": " ".join(map(_quoted, ["/tmp", state_dir, *temporary])),
            "WantedBy": self._target,
        }
        if self._for_user or (name != NATS and Path(state_dir) != SYSTEM_STATE_DIR):
            settings["StateDirectory"] = None
        if os.geteuid() == 0:  # What `ray up` copies to root keeps the owner that it had on the laptop.
            settings["CapabilityBoundingSet"] = "CAP_DAC_READ_SEARCH"
        hosts_raylets &= name != NATS
        if hosts_raylets:  # They are the daemon's children, must outlive it, and run users' tasks.
            settings["KillMode"] = "process"
        if hosts_raylets or self._for_user:  # A user's manager lacks the privileges that a sandbox takes.
            text = _SANDBOX.sub("", text)
        lines = []
        for line in text.splitlines():
            if (key := line.partition("=")[0]) not in settings:
                lines.append(line)
            elif (value := settings[key]) is not None:
                lines.append(f"{key}={value.replace('%', '%%')}")
        if any("\n" in line for line in lines):
            raise TidegateError("a unit cannot name a directory with a line break in its name")
        return "\n".join(lines) + "\n"

    def _enabled(self) -> list[str]:
        patterns = (DAEMON, NATS, WORKER.replace("@", "@*"))
        return [link.name for link in self._wants.glob("tidegate*") if any(map(link.match, patterns))]

    def _disable(self, names: list[str]) -> None:
        if names and not self._root:
            self._systemctl("stop", *names)
        if names:
            self._run("rm", "-f", *(self._wants / name for name in names))

    def _restart(self, name: str) -> None:
        try:
            self._systemctl("restart", name)
        except TidegateError as error:
            said = str(error)
            with suppress(TidegateError):
                last = [f"--lines={JOURNAL_LINES}", "--output=cat", "--quiet", "--identifier=tidegate"]
                said = self._run("journalctl", *self._scope, f"--unit={name}", *last) or said
            raise TidegateError(f"{name} is installed, but did not start:\n{said}") from None

    def _rooted(self, path: Path) -> Path:
        return self._root / path.relative_to("/") if self._root else path

    def _write(self, path: Path, text: str, mode: str) -> None:
        self._run("install", "-D", "-m", mode, "/dev/null", path)
        self._run("tee", path, text=text)

    def _systemctl(self, *arguments: str) -> str:
        return self._run("systemctl", *self._scope, *arguments)

    def _run(self, *command: str | Path, text: str = "") -> str:
        return _run(*self._sudo, *command, text=text)


def _run(*command: str | Path, text: str = "") -> str:
    shown = " ".join(map(str, command))
    try:
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=CALL_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TidegateError(f"`{shown}` failed: {error}") from None
    if done.returncode:
        raise TidegateError(f"`{shown}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _version() -> int:
    found = re.search(r"\d+", _run("systemctl", "--version"))
    return int(found[0]) if found else 0


def _works(*command: str) -> bool:
    with suppress(TidegateError):
        _run(*command)
        return True
    return False


def _quoted(text: str, also: str = "") -> str:
    """In double quotes, as units and environment files read them."""
    return '"' + "".join(f"\\{each}" if each in f'"\\{also}' else each for each in text) + '"'
