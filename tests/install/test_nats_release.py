import hashlib
import platform
import tarfile

import pytest

from tidegate.daemon.runtime import nats_config
from tidegate.daemon.runtime.install import nats_release
from tidegate.events.errors import TidegateError


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """A release, laid out as NATS publishes it, in a folder that stands in for the site."""
    name = f"nats-server-{nats_release.VERSION}-linux-amd64"
    (program := tmp_path / "program").write_text("#!/bin/sh\necho nats-server: v2.10.29\n")
    (folder := tmp_path / nats_release.VERSION).mkdir()
    with tarfile.open(path := folder / f"{name}.tar.gz", "w:gz") as files:
        files.add(program, f"{name}/nats-server")
    monkeypatch.setenv("TIDEGATE_NATS_RELEASES", tmp_path.as_uri())
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    return path


def test_a_release_with_the_pinned_checksum_is_installed(archive, tmp_path, monkeypatch):
    monkeypatch.setitem(
        nats_release.BUILDS, "x86_64", ("amd64", hashlib.sha256(archive.read_bytes()).hexdigest())
    )
    nats_release.fetch(tmp_path / "nats-server")
    assert nats_config.version(tmp_path / "nats-server") == (2, 10)


def test_any_other_archive_is_refused(archive, tmp_path):
    with pytest.raises(TidegateError, match="does not have the checksum"):
        nats_release.fetch(tmp_path / "nats-server")
    assert not list(tmp_path.glob("nats-server*"))


def test_a_release_that_cannot_be_had_says_what_to_do(archive, tmp_path):
    archive.unlink()
    with pytest.raises(TidegateError, match=r"Install nats-server 2\.9 or later"):
        nats_release.fetch(tmp_path / "nats-server")
