"""A script that starts one Ray node on this machine, prints the GCS's address and exits.

The node is Ray's own, less what only repeats the head's work on a shared machine: the dashboard
agent and the log monitor. Workers and the runtime-env agent start when they are first needed.
Resources, labels and ids come from the variables that `ray start` reads.
"""

import argparse
import os
import shlex
import sys
import threading
from pathlib import Path
from typing import Any, Final

OBJECT_STORE_BYTES: Final = 256 * 2**20
GCS_TIMEOUT_S: Final = 30
AGENT_FLAGS: Final = ("--dashboard_agent_command", "--runtime_env_agent_command")


def command(*arguments: str) -> list[str]:
    """How to run this script."""
    return [sys.executable, "-P", __file__, *arguments]


def _defer_agents(services: Any) -> None:
    """Have the raylet start `standby.py` in front of each of its agents."""
    standby = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("standby.py"))])
    start = services.start_ray_process

    def start_deferred(words: list[str], *args: Any, **options: Any) -> Any:
        words = [w.replace("=", f"={standby} ", 1) if w.startswith(AGENT_FLAGS) else w for w in words]
        return start(words, *args, **options)

    services.start_ray_process = start_deferred


def _end_with(raylet: Any, logs: str) -> None:
    """Ray would wait 30 s for a dead raylet to join."""
    code = raylet.wait()
    print(
        f"The raylet exited with {code} while it started. Its logs are in {logs}", file=sys.stderr, flush=True
    )
    os._exit(1)


def _has_joined(address: str, ray: Any) -> bool:
    instance = os.environ["RAY_CLOUD_INSTANCE_ID"]
    nodes = ray._raylet.GcsClient(address=address).get_all_node_info(timeout=GCS_TIMEOUT_S)
    return any(node.instance_id == instance and node.state == node.ALIVE for node in nodes.values())


def _start(options: argparse.Namespace, ray: Any) -> str:
    class LightNode(ray._private.node.Node):  # type: ignore[misc]
        def start_api_server(self, **_: object) -> None:
            """No dashboard: it probes the clouds' metadata addresses, even with usage stats off."""

        def start_raylet(self, *args: Any, **options: Any) -> None:
            super().start_raylet(*args, **options)
            watched = (self.all_processes["raylet"][0].process, self.get_logs_dir_path())
            threading.Thread(target=_end_with, args=watched, daemon=True).start()

        def _prepare_socket_file(self, socket_path: str | None, default_prefix: str) -> Any:
            """Ray numbers sockets by what exists, so nodes that start together would collide."""
            return super()._prepare_socket_file(socket_path, f"{default_prefix}.{os.getpid()}")

    if hasattr(ray._raylet, "persist_port"):  # The handshake that `standby.py` speaks.
        _defer_agents(ray._private.services)
    # The node offers what it is told to, not the devices that this machine happens to have.
    ray._private.accelerators.get_all_accelerator_resource_names = set
    head = options.address is None
    params = ray._private.parameter.RayParams(
        gcs_address=options.address,
        gcs_server_port=options.port,
        node_ip_address=options.node_ip or ray._private.services.get_node_ip_address(options.address),
        num_cpus=0,
        num_gpus=0,
        object_store_memory=OBJECT_STORE_BYTES,
        no_monitor=not options.monitor,
        autoscaling_config=options.autoscaling_config,
        include_log_monitor=False,
        env_vars={"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"},
    )
    return str(LightNode(params, head=head, shutdown_at_exit=False, spawn_reaper=False).gcs_address)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--address", help="HOST:PORT of the GCS to join. Without it, start a head.")
    parser.add_argument("--once", action="store_true", help="Do nothing if this instance has joined.")
    parser.add_argument("--node-ip")
    parser.add_argument("--port", type=int, help="The head's. A free one by default.")
    parser.add_argument("--monitor", action="store_true", help="Run Ray's own autoscaler on the head.")
    parser.add_argument("--autoscaling-config", help="The cluster file of Ray's own autoscaler.")
    options = parser.parse_args()

    import ray._private.node

    try:
        if not (options.once and _has_joined(options.address, ray)):
            print(_start(options, ray))
    except getattr(ray.exceptions, "AuthenticationError", ()):
        if not options.address or "RAY_AUTH_MODE" in os.environ:
            raise
        # The daemon was let in, so this cluster wants no token. Ray reads the mode only once.
        os.execve(sys.executable, command(*sys.argv[1:]), {**os.environ, "RAY_AUTH_MODE": "disabled"})


if __name__ == "__main__":
    main()
