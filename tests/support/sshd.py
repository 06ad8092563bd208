"""Any number of machines on this one, each behind Debian's real sshd and with a home of its own.

An `ssh` at the front of PATH reaches sshd in inetd mode, through a pipe. So every address works,
and no socket is ever opened.
"""

import getpass
import os
import shutil
import subprocess
import sys
from pathlib import Path
from shlex import quote

import pytest

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
SSH = shutil.which("ssh")


def write_program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script if script.startswith("#!") else f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


class Sshd:
    def __init__(self, root):
        self.root = root
        (root / "down").mkdir(parents=True)
        for name in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", root / name], check=True)
        self.auth = {"ssh_user": getpass.getuser(), "ssh_private_key": str(root / "key")}
        self.env = {"PATH": f"{root / 'client'}:{os.environ['PATH']}"}
        (root / "sshd_config").write_text(
            f"HostKey {root}/host_key\nAuthorizedKeysFile {root}/key.pub\nStrictModes no\nUsePAM no\n"
            "PasswordAuthentication no\nPermitUserRC no\nLogLevel QUIET\nKexAlgorithms curve25519-sha256\n"
            'ForceCommand cd && eval "$SSH_ORIGINAL_COMMAND"\n'
        )
        (root / "bashrc").write_text(
            f'export PATH="$HOME/bin:{root}/bin:{Path(sys.executable).parent}:$PATH"\n'
        )
        (root / "ssh_config").write_text(f"ProxyCommand {root}/machine %h\nIdentityAgent none\n")
        write_program(root / "client" / "ssh", f'exec {SSH} -F {quote(str(root))}/ssh_config "$@"')
        write_program(
            root / "machine",
            f"""cd {quote(str(root))}; home="$PWD/homes/$1"
            [ ! -e "down/$1" ] || exit 1
            echo "$1" >> logins
            mkdir -p "$home"; [ -e "$home/.bashrc" ] || cp bashrc "$home/.bashrc"
            export RES_OPTIONS=attempts:0  # Its audit record would ask DNS for a peer that has no name.
            exec {SSHD} -i -f "$PWD/sshd_config" -o "SetEnv=HOME=$home" 2>/dev/null""",
        )

    def home(self, address):
        """That machine's $HOME. Its `bin` is first on PATH."""
        home = self.root / "homes" / address
        if not home.exists():
            home.mkdir(parents=True)
            shutil.copy(self.root / "bashrc", home / ".bashrc")
        return home

    def program(self, name, script):
        """Put a program on every machine."""
        write_program(self.root / "bin" / name, script)

    def down(self, address):
        (self.root / "down" / address).touch()

    def up(self, address):
        (self.root / "down" / address).unlink()

    def logins(self, address):
        """How many connections that machine has accepted."""
        path = self.root / "logins"
        return path.read_text().split().count(address) if path.exists() else 0


@pytest.fixture
def sshd(tmp_path_factory, monkeypatch):
    if not (SSHD and SSH and shutil.which("rsync")):
        pytest.skip("needs openssh-server, openssh-client and rsync")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd's own, which its service makes when it starts.
    machines = Sshd(tmp_path_factory.mktemp("sshd"))
    monkeypatch.setenv("PATH", machines.env["PATH"])
    return machines
