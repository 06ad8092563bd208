"""A real daemon, whose cluster file is full of secrets and hostile names, and everything that it shows."""

import asyncio
import json
import re
from urllib.request import ProxyHandler, build_opener

from tests.history import scenes
from tests.runtime.conftest import ec2, sshd, stage  # noqa: F401
from tests.runtime.fake_gcs import NODE
from tests.support.ray_cluster import wait_for
from tidegate.daemon.runtime.nats_config import free_port
from tidegate.events import ConfigRejected, SetupFailed
from tidegate.events.jetstream import connect

PLANTED = "hunter2"
HOSTILE = scenes.HOSTILE.replace("\x1b[", "\x9b")
"""The same escape in a form that EC2's XML can carry."""


async def stored_messages(url):
    """Subjects, headers and bodies of every stream."""
    async with connect(url) as link:
        return [
            await link.js.get_msg(stream.config.name, seq)
            for stream in await link.js.streams_info()
            for seq in range(max(1, stream.state.first_seq), stream.state.last_seq + 1)
        ]


def test_secrets_stay_on_the_head_and_names_stay_text(stage, sshd, tidegate, tmp_path):  # noqa: F811
    machine = stage.ec2.node_config() | {"UserData": f"{PLANTED}-user-data"}
    keys = {
        "cluster_name": "".join(filter(str.isprintable, HOSTILE)),  # Others are refused.
        "available_node_types": {
            "head": {"node_config": machine, "resources": {"CPU": 0}, "max_workers": 0},
            HOSTILE: {"node_config": machine, "resources": {**NODE, HOSTILE: 1}, "max_workers": 1},
        },
        "setup_commands": ["true", "true", f"echo {PLANTED}-command | sed s/command/output/; exit 7", "true"],
    }
    stage.write_file(**keys)
    stage.env["API_KEY"] = f"{PLANTED}-environment"
    stage.ec2.fail("RunInstances", "InsufficientInstanceCapacity", message=f"{PLANTED}-cloud")
    daemon = stage.scaling("--metrics", port := free_port())
    stage.gcs.tasks = 1
    node = wait_for(lambda: daemon.events(SetupFailed))[0].node
    wait_for(lambda: node in daemon.view().gone)

    sshd.program("docker", '[ "$1" != run ] || { echo "$@"; exit 125; }')
    docker = {"image": "ray", "container_name": "ray", "run_options": [f"-e KEY={PLANTED}-docker"]}
    stage.write_file(**keys, docker=docker)
    wait_for(lambda: any("docker" in each.failure.code for each in daemon.events(SetupFailed)))
    stage.write_file(**keys, max_workers=f"{PLANTED}-edit")
    wait_for(lambda: daemon.events(ConfigRejected))

    explained, status = tidegate("explain", node).out, tidegate("status").out
    assert "setup command 3 failed with exit code 7" in explained
    assert re.search(rf"\$ echo {PLANTED}-command.*\n  {PLANTED}-output\n", explained)
    assert "! The last edit broke the cluster file." in status and "not running" not in status
    private = "".join(path.read_text() for path in (daemon.state_dir / "private").glob("*.log"))
    assert all(f"{PLANTED}-{place}" in private for place in ("command", "output", "docker", "cloud"))

    export, page = tmp_path / "log.jsonl", tmp_path / "page.html"
    tidegate("events", "--export", export)
    tidegate("timeline", "-o", page)
    tidegate("replay", export, "--verify")
    metrics = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read().decode()
    printed = [tidegate(*command).out for command in (["events"], ["replay"], ["replay", "--steps"])]
    messages = asyncio.run(stored_messages((daemon.state_dir / "nats.url").read_text().strip()))
    for text in (export.read_text(), page.read_text(), metrics, *printed, repr(messages)):
        assert PLANTED not in text and "alert(1)" in text
    assert all(re.fullmatch(r"[\w.-]+", message.subject, re.A) for message in messages)
    assert HOSTILE in json.loads(export.read_text().splitlines()[1])["cluster"]["node_types"]
    for text in (explained, status, *printed, metrics, daemon.output):
        assert text.replace("\n", "").isprintable()
