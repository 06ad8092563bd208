"""The reading commands, on a real NATS."""

import asyncio
import json
import signal
import subprocess

import pytest

from tests.history.scenes import afternoon, burst, exported
from tests.history.stored import store
from tests.support.verify import TIDEGATE
from tidegate.events import Command, LaunchRequested
from tidegate.events.codec import decode


@pytest.fixture
def live(tidegate, server):
    def run(*arguments, **options):
        return tidegate(*arguments, "--nats", server.url, **options)

    run.store = lambda events=None, **options: asyncio.run(store(server.url, events or burst(), **options))
    return run


def test_json_lines_are_the_export(live, tmp_path):
    live.store()
    text = live("events", "--json").out
    assert [decode(line) for line in text.splitlines()] == list(burst())
    live("events", "--export", tmp_path / "own.jsonl")
    assert (tmp_path / "own.jsonl").read_text() == text
    assert "cannot write" in live("events", "-o", tmp_path / "absent" / "log", code=1).err


def test_the_live_log_and_its_export_give_the_same_answers(live, tidegate, tmp_path):
    live.store(snapshot=30)
    path = exported(burst(), tmp_path)
    node = next(event for event in burst() if isinstance(event, LaunchRequested)).nodes[0]
    span = ("--since", "2030-01-01 00:01:30", "--until", "2030-01-01 00:07")
    for command, *options in (
        ("replay", "--verify"),
        ("replay", "--until", 20, "--json"),
        ("replay", "--until", "2030-01-01 00:07"),
        ("replay", "--steps", *span),
        ("events", *span),
        ("events", "--node", node, "--since", 35),
    ):
        assert live(command, *options).out == tidegate(command, path, *options).out != ""
    assert live("explain", node).out == tidegate("explain", node, "--log", path).out


def test_filters(live):
    live.store()

    def types(*options):
        return [event["type"] for event in live("events", "--json", *options).lines]

    assert set(types("--kind", "launch")) == {"launch_requested"}
    assert set(types("--kind", "Drains,NodesTerminated")) == {
        "drain_requested",
        "drain_accepted",
        "nodes_terminated",
    }
    assert len(types("--kind", "decisions")) == sum(isinstance(event, Command) for event in burst())
    assert types("--kind", "failures") == []
    assert live("events", "--node", "nobody")[1:] == ("", "No event matches.\n")
    assert "back only to event 1, at 2030" in live("replay", "--until", "2029-12-31", code=1).err
    assert len(types("--since", 5, "--until", 9)) == 5
    assert "Choose from" in live("events", "--kind", "lunch", code=2).err
    node = next(event for event in burst() if isinstance(event, LaunchRequested)).nodes[0]
    life = types("--node", node)
    assert (life[0], life[-1]) == ("launch_requested", "nodes_terminated")
    assert "load_reported" in life and life.count("setup_requested") == 1


@pytest.mark.parametrize(("trim", "options"), [(True, ()), (False, ("--since", 31))])
def test_an_export_that_starts_late_is_complete_in_itself(live, tidegate, tmp_path, trim, options):
    live.store(snapshot=30, trim=trim)
    late, whole = tmp_path / "late.jsonl.gz", exported(burst(), tmp_path)
    live("events", "--export", late, *options)
    assert tidegate("replay", late, "--verify", "--json").json["events"] == len(burst()) - 30
    assert tidegate("replay", late, "--json").json == tidegate("replay", whole, "--json").json
    assert "only to event 30" in tidegate("replay", late, "--until", 10, code=1).err
    tidegate("timeline", late, "-o", tmp_path / "page.html")


def test_status_says_that_no_daemon_runs(live):
    live.store()
    assert "! The daemon is not running" in live("status").out


@pytest.mark.parametrize("command", [("events", "--follow", "--since", "20"), ("status", "--watch")])
def test_following_shows_news_and_ends_quietly_at_ctrl_c(live, server, command):
    live.store(burst()[:20])
    arguments = [*TIDEGATE, *command, "--json", "--nats", server.url]
    arguments = ["env", "--default-signal=INT", *arguments]  # A shell's background job inherits it ignored.
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            positions = (json.loads(line)["seq"] for line in process.stdout)
            assert next(positions) == 20
            live.store(burst()[20:])
            assert len(burst()) in positions
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].strip() == ""
        finally:
            process.kill()


def test_a_backup_to_a_full_disk_fails_with_one_line(live, server):
    live.store(burst()[:3])
    with open("/dev/full", "w") as full:
        arguments = [*TIDEGATE, "events", "--json", "--nats", server.url]
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "tidegate: a write failed, since the disk is full\n")


def test_a_reader_that_stops_early_gets_no_noise(live, server):
    live.store(afternoon())
    arguments = [*TIDEGATE, "events", "--nats", server.url]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "daemon_started" in process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == ""
