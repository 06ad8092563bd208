"""`tidegate simulate`, as users run it."""

import json
import subprocess

import pytest

from tests.support.daemon import TIDEGATE

CLUSTER = """
provider: {type: process}
max_workers: 10
idle_timeout_minutes: 1
available_node_types:
  small: {resources: {CPU: 4}, min_workers: %d}
metadata: {tidegate: {prices: {small: 3.6}}}
"""


def tidegate(directory, *arguments):
    return subprocess.run([TIDEGATE, *arguments], cwd=directory, capture_output=True, text=True)


def simulate(directory, rows, *options, min_workers=0):
    (directory / "c.yaml").write_text(CLUSTER % min_workers)
    (directory / "w.csv").write_text("arrival_s,duration_s,CPU\n" + rows)
    return tidegate(directory, "simulate", "c.yaml", "w.csv", *options)


def test_the_bill_is_what_one_works_out_by_hand_and_the_log_verifies(tmp_path):
    done = simulate(tmp_path, "0,200,3\n" * 2, "--boot-seconds", "20", "--json", "--log", "log.jsonl")
    result = json.loads(done.stdout)
    cents = {"busy": 30, "fragmented": 10, "booting": 4, "idle": 12}
    assert result["spend"] == pytest.approx({name: each / 100 for name, each in cents.items()}, abs=0.005)
    assert result["bill"] == pytest.approx(sum(result["spend"].values()))
    assert result["nodes_launched"] == 2
    assert 18 < result["mean_wait_s"] <= result["p95_wait_s"] < 25
    assert tidegate(tmp_path, "replay", "log.jsonl", "--verify").returncode == 0


def test_it_ends_although_a_task_fits_nothing_and_a_node_never_goes(tmp_path):
    done = simulate(tmp_path, "0,10,1\n0,10,64\n", min_workers=1)
    assert "1 task ran" in done.stdout and "Never ran: 1 x {64 CPU}" in done.stdout


def test_a_bad_workload_gets_one_line(tmp_path):
    done = simulate(tmp_path, "0,soon,1\n")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "w.csv: line 2: duration_s is 'soon'" in done.stderr
