"""The file reader names every line that is missing, out of order or damaged."""

import json
import re

import pytest

from tests.history.keep import KEPT, machines
from tests.history.scenes import afternoon, burst, exported
from tidegate.daemon.history.export import BadExport, Export
from tidegate.events.export import save


@pytest.fixture
def path(tmp_path):
    return exported(afternoon(), tmp_path)


def read(path):
    with Export(path) as export:
        return tuple(export)


def complaints(path, edit):
    lines = path.read_bytes().splitlines(keepends=True)
    edit(lines)
    path.write_bytes(b"".join(lines))
    with pytest.raises(BadExport) as error:
        read(path)
    return [line.strip() for line in str(error.value).splitlines()[1:]]


@pytest.mark.parametrize("name", ["log.jsonl", "log.jsonl.gz"])
def test_an_export_reads_back_as_it_was(tmp_path, name):
    assert read(exported(afternoon(), tmp_path, name)) == afternoon()


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", " \n\n"),
        str.rstrip,
        lambda text: re.sub(r'":(\d+),', r'":\1.0,', text),
        lambda text: "".join(
            json.dumps(json.loads(line), sort_keys=True) + "\n" for line in text.splitlines()
        ),
    ],
)
def test_a_file_that_an_editor_saved_again_reads_the_same(path, resave):
    path.write_bytes(resave(path.read_text()).encode())
    assert read(path) == afternoon()


def test_all_faults_are_named_each_as_what_it_is(path):
    def edit(lines):
        lines[799] = lines[799][:30] + b"\n"
        lines.insert(700, lines[699])
        lines[599], lines[600] = lines[600], lines[599]
        del lines[100:103]

    first, second, third, fourth = complaints(path, edit)
    assert first == "events 101 to 103 are missing before line 101"
    assert second == "line 598 is out of order: event 600 belongs before line 597"
    assert third == "line 698 repeats event 700"
    assert fourth.startswith("line 798 is damaged: ")


def test_a_lost_first_or_last_line_is_noticed(path):
    last = len(afternoon())
    assert complaints(path, list.pop) == [f"the file is cut off: event {last} is missing at its end"]
    assert complaints(path, lambda lines: lines.pop(0)) == ["event 1 is missing before line 1"]


@pytest.mark.parametrize(
    "line", [b'{"type":"new_kind","seq":5}', b"\xff\xfe", b"[" * 10**5, b'{"type":"ticked"}']
)
def test_a_line_that_is_no_event_is_damaged(path, line):
    (complaint,) = complaints(path, lambda lines: lines.__setitem__(4, line + b"\n"))
    assert complaint.startswith("line 5 is damaged")


def test_a_filtered_file_is_refused_in_a_few_lines(path):
    found = complaints(path, lambda lines: lines.__delitem__(slice(1, None, 2)))
    assert len(found) == 21 and "filtered" in found[-1]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent", None, "No such file"),
        ("empty", b"\n", "is empty"),
        ("cluster.yaml", b"cluster_name: x\n", "line 1 is damaged"),
        ("utf16", '{"type":"ticked"}\n'.encode("utf-16"), "UTF-8"),
        ("log.gz", b"{}", "Not a gzipped file"),
        ("later", b'{"type":"daemon_started","format":99}', "newer tidegate"),
    ],
)
def test_what_is_no_export_gets_one_message(tidegate, tmp_path, name, content, cause):
    if content:
        (tmp_path / name).write_bytes(content)
    ran = tidegate("replay", tmp_path / name, code=1)
    assert cause in ran.err and name in ran.err and not ran.out


def test_the_part_before_the_damage_can_still_be_replayed(tidegate, path):
    path.write_bytes(path.read_bytes()[:40_000])
    assert "cut off" in tidegate("replay", path, code=1).err
    assert tidegate("replay", path, "--until", 100, "--json").json["seq"] == 100


def test_a_failed_export_leaves_the_old_file(path):
    def failing():
        yield from burst()
        raise BadExport("the log went away")

    with pytest.raises(BadExport):
        save(path, failing(), 0)
    assert read(path) == afternoon() and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    "path", sorted(KEPT.glob("*/*.jsonl")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_the_exports_of_every_version_open(tidegate, tmp_path, path):
    expected = json.loads(path.with_name("machines.json").read_text())
    with Export(path) as export:
        assert machines(export.view()) == expected != {}
    assert "It is" in tidegate("explain", next(iter(expected)), "--log", path).out
    tidegate("timeline", path, "-o", tmp_path / "page.html")
