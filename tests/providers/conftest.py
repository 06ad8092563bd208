import pytest

from tests.support.fake_ec2 import ec2  # noqa: F401
from tests.support.fake_gce import gce  # noqa: F401
from tests.support.sshd import sshd  # noqa: F401


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("tidegate.providers.cloud.POLL_S", 0.02)
    monkeypatch.setattr("tidegate.providers.gce.provider.POLL_S", 0.02)
    monkeypatch.setattr("tidegate.providers.gce.provider.FIRST_POLL_S", 0.005)
    monkeypatch.setattr("tidegate.providers.ec2.provider.TAG_WINDOW_S", 0.01)
