import shutil
import subprocess

import pytest

from tests.install.conftest import tidegate
from tests.support.data import REPO
from tidegate.daemon.runtime.install import Wishes, install, uninstall

needs_systemd = pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    return tmp_path / "root"


def files_under(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())


@needs_systemd
def test_every_unit_verifies_and_is_hardened_as_shipped_and_as_installed(cluster_file, root, tmp_path):
    tidegate("install", cluster_file, "--root", root, "--state-dir", tmp_path / 'odd "50%" name')
    units = [*REPO.glob("deploy/systemd/*.service"), *root.glob("etc/systemd/system/*.service")]
    assert len(units) == 6
    for unit in units:
        for check in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=25"]):
            done = subprocess.run(["systemd-analyze", *check, unit], capture_output=True, text=True)
            assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_installing_again_converges_and_uninstalling_leaves_nothing(cluster_file, root):
    def enabled(**wishes):
        install(Wishes(file=cluster_file, ray_address="127.0.0.1:1", **wishes), None, root)
        return [name.rpartition("/")[2] for name in files_under(root) if ".wants/" in name]

    assert enabled(workers=2, nats="nats://127.0.0.1:1", nats_config=cluster_file) == [
        "tidegate-nats.service", "tidegate-worker@1.service", "tidegate-worker@2.service", "tidegate.service",
    ]  # fmt: skip
    assert enabled(workers=1) == enabled(workers=1) == ["tidegate-worker@1.service", "tidegate.service"]
    assert "workers keep running" in uninstall(None, None, root)[-1]
    assert [path for path in root.rglob("*") if not path.is_dir()] == []
    assert uninstall(None, None, root) == ["tidegate is not installed here."]


def test_credentials_are_carried_only_in_a_private_file(cluster_file, root, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s3cret")
    monkeypatch.setenv("UNRELATED", "unrelated")
    install(
        Wishes(file=cluster_file, ray_address="127.0.0.1:1", nats="nats://me:s3cret@127.0.0.1"), None, root
    )
    environment = root / "etc/tidegate/environment"
    assert environment.stat().st_mode & 0o777 == 0o600
    assert environment.read_text().count("s3cret") == 2 and "unrelated" not in environment.read_text()
    assert not any("s3cret" in unit.read_text() for unit in root.rglob("*.service"))


def test_a_bad_cluster_file_installs_nothing(cluster_file, root):
    cluster_file.write_text("provider: {type: azure}")
    assert "`azure` is not supported" in tidegate("install", cluster_file, "--root", root, code=78)
    assert not root.exists()
