"""Workload files as people save them."""

import pytest

from tidegate.daemon.simulation.workload import Task, read_workload
from tidegate.events.errors import TidegateError

EXPECTED = [Task(0, 2.5, {"CPU": 1, "memory": 4e9}), Task(1500, 60, {"CPU": 0.5, "GPU": 1})]
HEADER = "arrival_s,duration_s,CPU,GPU\n"


def read(tmp_path, content):
    path = tmp_path / "work.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_workload(path, {"CPU", "GPU", "memory"})


@pytest.mark.parametrize(
    "content",
    [
        "arrival_s,duration_s,CPU,memory,GPU\n0,2.5,1,4000000000,0\n1500,60,0.5,0,1\n",
        "\ufeffArrival_S, Duration S, cpu, Memory, gpu\r\n1500,60,.5,,1\r\n\r\n0, 2.5, 1, 4E+09\r\n,,,\r\n",
        "Tuesday;;\n\narrival_s;duration_s;CPU;memory;GPU\n0;2,5;1;4.000.000.000;0\n1.500;60;0,5;0;1\n",
        'arrival_s,duration_s,CPU,memory,GPU\n0,2.5,1,"4,000,000,000",0\n"1,500",60,0.5,0,1\n',
        "GPU\tCPU\tmemory\tduration_s\tarrival_s\tnote\tTPU\n"
        "0\t1\t4e9\t2.5\t0\tfirst\t0\n1\t0.5\t\t60\t1 500\t\t0",
    ],
)
def test_every_spelling_gives_the_same_tasks(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        (HEADER, "no task"),
        (HEADER.encode("utf-16"), "not UTF-8"),
        (HEADER + "0,1,1\n0,1,-1\n", "line 3: CPU is '-1'"),
        (HEADER + "0,nan,1\n", "line 2: duration_s is 'nan'"),
        (HEADER + "0,1,1e999\n", "line 2: CPU is '1e999'"),
        (HEADER + "# by hand\n0,1,1\n#N/A,1,1\n", "line 4: arrival_s is '#N/A'"),
        (HEADER + "0,1,1\n#DIV/0!,1,1\n", "line 3: arrival_s is '#DIV/0!'"),
        (HEADER + "0,,1\n", "line 2 has no duration_s"),
        (HEADER + "0,1,5,1,0\n", "line 2 has 5 values"),
        (HEADER + "0,1,1,1.5\n", "whole numbers of GPUs"),
        (HEADER + "1790000000,1,1\n", "count arrival_s from 0"),
        ("arrival_s,duration_s,CPUs\n0,1,4\n", "no node type has the resource 'CPUs'"),
        ("arrival_s,duration_s,CPU,cpu\n0,1,4,2\n", "two columns for CPU"),
        ("arrival_s;duration_s;CPU\n0;1.500;1\n", "line 2: 1.500 may mean 1.5 or 1500"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(TidegateError, match=f"work.csv: .*{message}"):
        read(tmp_path, content)
