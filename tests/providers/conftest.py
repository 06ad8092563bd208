import pytest

from tests.providers.clouds import provider_for
from tests.support.fake_ec2 import ec2  # noqa: F401
from tests.support.fake_gce import gce  # noqa: F401
from tests.support.sshd import sshd  # noqa: F401


@pytest.fixture
def connect(cloud, tmp_path):
    """Gives a new provider on the test module's `cloud`: of these node types, or of this `small`."""

    def connect(small=None, types=None, **settings):
        usual = {"small": small or cloud.node_config(), "spot": cloud.node_config(spot=True)}
        return provider_for(cloud, tmp_path, types or usual, **settings)

    return connect


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("tidegate.providers.cloud.POLL_S", 0.02)
    monkeypatch.setattr("tidegate.providers.gce.provider.POLL_S", 0.02)
    monkeypatch.setattr("tidegate.providers.gce.provider.FIRST_POLL_S", 0.005)
    monkeypatch.setattr("tidegate.providers.ec2.provider.TAG_WINDOW_S", 0.01)
