"""How the process provider reports a step that fails. Its other tests are in tests/live/."""

import os
import sys

import pytest

from tests.live.test_process_provider import launched, provider_in
from tests.providers.clouds import refusal
from tests.providers.contract import Steps
from tests.support.ray_cluster import RayCluster
from tidegate.providers.base import ProviderError
from tidegate.providers.process import launcher


@pytest.mark.live
async def test_a_raylet_that_dies_while_it_starts_is_reported_as_dead(tmp_path, monkeypatch):
    with RayCluster() as ray:
        for name, value in ray.variables.items():
            monkeypatch.setenv(name, value)
        provider = provider_in(tmp_path, ray.address)
        (instance,) = await launched(provider)
        monkeypatch.setenv("RAY_raylet_report_resources_period_milliseconds", "no number")
        with pytest.raises(ProviderError, match="The raylet exited with") as failed:
            await provider.set_up("n1", instance, Steps())
        assert (failed.value.kind, failed.value.code) == ("setup", "raylet_died")
        await provider.terminate([instance])


async def test_a_failure_tells_its_command_and_only_that_ones_output(tmp_path):
    provider = provider_in(tmp_path, "", "echo fine", "echo broken; exit 3")
    (instance,) = await launched(provider)
    with pytest.raises(ProviderError, match=r"^exit 3: echo broken; exit 3\nbroken$"):
        await provider.set_up("n1", instance, Steps())


async def test_a_failed_start_is_no_verdict_on_a_raylet_that_runs(tmp_path, monkeypatch):
    os.symlink("/bin/sleep", tmp_path / "raylet")
    script = f"import subprocess; subprocess.Popen(['{tmp_path}/raylet', '600']); exit(1)"
    monkeypatch.setattr(launcher, "command", lambda *_: [sys.executable, "-c", script])
    provider = provider_in(tmp_path)
    (instance,) = await launched(provider)
    try:
        assert await refusal(provider.set_up("n1", instance, Steps())) == ("setup", "exit 1")
    finally:
        await provider.terminate([instance])
