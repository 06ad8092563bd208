"""Worker set-up over SSH, with Ray's order, shell and variables."""

from tidegate.providers.ssh.setup import SshSetup

__all__ = ["SshSetup"]
