"""Logs that earlier versions stored and exported still open, and say what they said."""

import json
import tarfile

import pytest

from tests.runtime.make_fixture import FIXTURES, summary
from tests.runtime.story import folded
from tests.support.daemon import all_events, read_log
from tests.support.nats import NatsServer
from tidegate.daemon.core.snapshot import restore
from tidegate.daemon.history.export import Export
from tidegate.events import FORMAT, Unreadable


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_log_and_its_export_open(tmp_path, number):
    folder = FIXTURES / f"format-{number}"
    expected = json.loads((folder / "expected.json").read_text())
    with Export(folder / "export.jsonl") as export:
        events = list(export)
        assert summary(folded(events, restore(export.start))) == expected
    assert not any(isinstance(event, Unreadable) for event in events)

    server = NatsServer(tmp_path)
    with tarfile.open(folder / "store.tar.gz") as archive:
        archive.extractall(server.folder)
    with server:
        assert read_log(tmp_path, all_events, server.url) == events
        assert summary(read_log(tmp_path, lambda reader: reader.view(), server.url)) == expected
