"""A private Ray head for the demo and the tests. It reaches only loopback and meets no other Ray."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Final

from tidegate.events.errors import TidegateError
from tidegate.providers.process import launcher
from tidegate.providers.process.family import Family

MARKER: Final = "TIDEGATE_PRIVATE_HEAD"
START_TIMEOUT_S: Final = 120

RECOMMENDED: Final = {
    "RAY_enable_autoscaler_v2": "1",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "100",
    "RAY_report_worker_backlog_interval_ms": "100",
}
"""The settings that docs/ray.md recommends for a small cluster."""


class PrivateHead:
    """A head without CPUs. `close` ends every process that was started with its `env`."""

    def __init__(self, settings: dict[str, str] = RECOMMENDED) -> None:
        # Ray's sockets live here, and a socket's path may have only about 100 bytes.
        self.directory = Path(tempfile.mkdtemp(prefix="tg", dir="/tmp"))
        self.address = ""
        self.variables = {
            MARKER: str(self.directory),
            "RAY_TMPDIR": str(self.directory),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system: keep to loopback.
            "RAY_worker_niceness": "0",
            "SPT_NOENV": "1",  # Ray's workers would write their titles over the marker.
            **settings,
        }
        # The janitor waits for its input to close, which also happens if this process is killed.
        self._janitor = subprocess.Popen(
            ["sh", "-c", 'read -r _; exec "$@"', "janitor", sys.executable, "-Pm", __name__, self.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    @property
    def env(self) -> dict[str, str]:
        """This process's environment, without whatever points at another cluster."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "TIDEGATE_"))}
        return inherited | self.variables

    def start(self, *options: str) -> None:
        output = self.directory / "head.log"
        with output.open("w") as file:
            started = subprocess.run(
                launcher.command(*options),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                timeout=START_TIMEOUT_S,
            )
        last_line = output.read_text().strip().rpartition("\n")[2]
        if started.returncode:
            raise TidegateError(f"Ray did not start: {last_line}")
        self.address = self.variables["RAY_ADDRESS"] = last_line

    def close(self) -> None:
        _clean_up(str(self.directory))
        self._janitor.kill()
        self._janitor.communicate()


def _clean_up(directory: str) -> None:
    Family(MARKER, frozenset({directory})).end(grace_s=0)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _clean_up(sys.argv[1])
