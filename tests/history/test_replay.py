"""Replay, verification and what-if, from a file."""

import pytest
from msgspec.structs import replace

from tests.history.scenes import afternoon, burst, exported
from tests.support.verify import verify_in_fresh_process
from tidegate.daemon.core.snapshot import take
from tidegate.daemon.core.view import View
from tidegate.daemon.history.replay import fold
from tidegate.daemon.history.verify import Mismatch, verify
from tidegate.events import Command, DrainRequested, LaunchRequested, LoadReported, Ticked
from tidegate.events.codec import encode
from tidegate.events.export import save

FILE = """
provider: {type: process}
max_workers: 100
idle_timeout_minutes: 1
metadata: {tidegate: {prices: {small: 0.2, large: 1.0}}}
available_node_types:
  small: {resources: {CPU: 4}, max_workers: 100}
  large: {resources: {CPU: 16}, max_workers: 100}
"""


def first(kind, wanted=lambda event: True):
    return next(event for event in burst() if isinstance(event, kind) and wanted(event))


def renumbered(events):
    """As a careful forger would leave it: no gap, and each command after its own decision."""
    new = {event.seq: seq for seq, event in enumerate(events, 1)}
    return [
        replace(
            event,
            seq=seq,
            **({"decided_at": new.get(event.decided_at, 0)} if isinstance(event, Command) else {}),
        )
        for seq, event in enumerate(events, 1)
    ]


def with_less_demand():
    report = first(LoadReported, lambda event: event.pending)
    altered = replace(report, pending=(replace(report.pending[0], count=4),))
    return [altered if event is report else event for event in burst()]


def test_a_log_verifies_here_and_under_another_hash_seed(tmp_path):
    checked = verify(afternoon())
    assert checked.commands == sum(isinstance(event, Command) for event in afternoon()) > 100
    verify_in_fresh_process(afternoon(), tmp_path)


def test_any_removed_event_fails_it():
    for index in range(len(burst()) - 1):
        with pytest.raises(Mismatch, match=f"event {index + 1} is missing"):
            verify(burst()[:index] + burst()[index + 1 :])


def test_any_removed_command_fails_it_even_without_a_gap():
    for command in (event for event in burst() if isinstance(event, Command)):
        with pytest.raises(Mismatch, match=r"is missing|differs"):
            verify(renumbered([event for event in burst() if event is not command]))


def test_an_added_command_fails_it():
    at = first(LaunchRequested).seq
    with pytest.raises(Mismatch, match=f"event {at + 1} does not follow"):
        verify(renumbered([*burst()[:at], *burst()[at - 1 :]]))


def test_altered_demand_fails_it_and_shows_both_commands(tidegate, tmp_path):
    ran = tidegate("replay", exported(with_less_demand(), tmp_path), "--verify", "--json", code=1)
    assert ran.json["verified"] is False and ran.json["seq"] == first(LaunchRequested).seq
    assert "recorded:    Launch 3 x small" in ran.err and "decided now: Launch 1 x small" in ran.err
    assert "versions" not in ran.err


@pytest.mark.parametrize("older", [{"version": "0.0.1"}, {"solver": "highspy 0.0.1"}])
def test_a_difference_after_an_upgrade_is_reported_as_that(older):
    started = replace(burst()[0], **older)
    verify([started, *burst()[1:]])
    with pytest.raises(Mismatch, match=r"^the versions differ: .*0\.0\.1"):
        verify([started, *with_less_demand()[1:]])


def test_a_decision_is_cut_short_only_by_a_new_daemon_or_the_end():
    before = burst()[: first(LaunchRequested).seq - 1]
    assert verify(before).unfinished == 1
    assert verify([*before, replace(burst()[0], seq=len(before) + 1, epoch="next")]).unfinished == 0
    tick = Ticked(seq=len(before) + 1, epoch=before[0].epoch, uptime_ms=before[-1].uptime_ms)
    with pytest.raises(Mismatch, match="is missing"):
        verify([*before, tick])


def test_a_file_that_ends_within_a_decision_must_say_so(tidegate, tmp_path):
    before = burst()[: first(LaunchRequested).seq - 1]
    assert "ends before 1 command" in tidegate("replay", exported(before, tmp_path), "--verify").out
    (tmp_path / "bare").write_bytes(b"\n".join(map(encode, before)))
    assert (
        "1 command of its last decision missing"
        in tidegate("replay", tmp_path / "bare", "--verify", code=1).err
    )


def test_verifying_can_begin_at_any_snapshot():
    for seq in range(1, len(burst())):
        verify(burst()[seq:], fold(View(), burst()[:seq]))


def test_a_snapshot_of_another_build_is_blamed_for_a_difference(tidegate, tmp_path):
    start = replace(take(fold(View(), burst()[:2])), code="another")
    save(tmp_path / "log", with_less_demand()[2:], len(burst()), start)
    assert "the versions differ" in tidegate("replay", tmp_path / "log", "--verify", code=1).err


def test_the_view_at_a_position_or_a_time(tidegate, tmp_path):
    path, launch = exported(burst(), tmp_path), first(LaunchRequested)

    def states(until):
        nodes = tidegate("replay", path, "--until", until, "--json").json["nodes"]
        return [node["state"] for node in nodes if node["managed"]]

    assert states(launch.seq - 1) == []
    assert states(launch.seq) == ["requested"] * 3
    assert states("00:01") == ["booting"] * 3
    assert states("2030-01-01T01:04+01:00") == ["busy"] * 3
    assert states("00:30") == []
    for early in ("2029-12-31", 0):
        assert "back only to event 1, at 2030-01-01" in tidegate("replay", path, "--until", early, code=1).err
    assert "--until" in tidegate("replay", path, "--until", "soon", code=2).err


def test_steps_show_what_each_event_changed(tidegate, tmp_path):
    path, launch = exported(burst(), tmp_path), first(LaunchRequested)
    ran = tidegate("replay", path, "--steps", "--since", launch.seq - 1, "--until", launch.seq)
    assert [line.strip() for line in ran.out.splitlines() if "->" in line] == [
        "demand {1 CPU}: none -> 12 open",
        "demand {1 CPU}: 12 open -> 12 reserved",
        *(f"node {node}: none -> requested, 4 reserved" for node in launch.nodes),
    ]
    assert [step["event"]["seq"] for step in tidegate("replay", path, "--steps", "--json").lines] == [
        e.seq for e in burst()
    ]


@pytest.fixture
def what_if(tidegate, tmp_path):
    def run(old, new, *options):
        (tmp_path / "other.yaml").write_text(FILE.replace(old, new))
        return tidegate("replay", exported(burst(), tmp_path), "--with", tmp_path / "other.yaml", *options)

    return run


def test_the_same_file_decides_the_same(what_if):
    decisions = what_if("", "", "--json").json["decisions"]
    assert len(decisions) >= 3 and all(each["same"] for each in decisions)


def test_other_prices_buy_another_type(what_if):
    (differing,) = (
        each for each in what_if("large: 1.0", "large: 0.5", "--json").json["decisions"] if not each["same"]
    )
    assert differing["seq"] == first(LaunchRequested).decided_at
    assert (differing["recorded"]["launch"], differing["instead"]["launch"]) == ({"small": 3}, {"large": 1})
    assert "instead:  Launch 1 x large at $0.50/h" in what_if("large: 1.0", "large: 0.5").out


def test_a_longer_timeout_drains_nothing(what_if):
    decisions = what_if("minutes: 1", "minutes: 30", "--json").json["decisions"]
    (drain,) = (each for each in decisions if each["seq"] == first(DrainRequested).decided_at)
    assert drain["recorded"]["sentences"][0].startswith("Drain") and not drain["instead"]["sentences"]


def test_what_would_be_decided_again_and_again_is_told_once(what_if):
    out = what_if("16}, max_workers: 100", "16}, max_workers: 100, min_workers: 1").out
    assert 1 <= out.count("recorded: nothing") <= 3 and "Launch 1 x large" in out
