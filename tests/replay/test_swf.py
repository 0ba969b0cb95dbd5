"""Reading SWF logs."""

import gzip
import lzma
import random

import pytest

from fairfill.model.durations import SECOND
from fairfill.model.errors import UserError
from fairfill.replay.traces import read_trace
from tests.support.queue_files import FUZZ

LOG = """\
; MaxProcs: 8
; Note: MaxProcs: 99
1  0 -1 100  4 -1 -1  2 300 -1 1  7  3 -1  2 -1 -1 -1
2 10 -1 100  2 -1 -1  2  60 -1 0 -1 -1 -1 -1 -1 -1 -1
3 20 -1   0  2 -1 -1  2  60 -1 1  7  3 -1 -1 -1 -1 -1
4 30 -1   5 -1 -1 -1  2  60 -1 1  7  3 -1 -1 -1 -1 -1
5 40 -1   5  1 -1 -1 -1  -1 -1 1  7  3 -1 -1 -1 -1 -1
"""


@pytest.fixture
def read(tmp_path):
    def from_data(data):
        path = tmp_path / "log.swf"
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        return read_trace(str(path))

    return from_data


def test_sizes_times_limits_and_owners(read):
    workload = read(LOG)
    assert (workload.skipped, workload.nodes[0].capacity) == (2, {"vcore": 8000})
    assert [(job.work[0].task.resources["vcore"], job.work[0].task.time_limit) for job in workload.jobs] == [
        (4000, 300 * SECOND),
        (2000, 100 * SECOND),
        (1000, None),
    ]
    app = workload.jobs[0].app
    assert (app.user, app.groups, app.queue, app.tags) == (
        "user7",
        ("group3",),
        "queue2",
        {"namespace": "group3"},
    )


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress(LOG.encode()),
        "\ufeff" + LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace(" -1 ", "\t-1.00\t").replace("\n", "  \n\n").rstrip(),
        LOG.replace("MaxProcs: 8", "maxnodes : 8 (one each)"),
        LOG.replace(" -1 -1 -1\n", " ; a remark\n"),
        b"; Acknowledge: J\xf6rg\n" + LOG.encode(),
        "".join(reversed(LOG.splitlines(keepends=True))),
        LOG.encode("utf-16"),
        "# From the archive\n" + LOG.replace("3 20", "\ufeff3 20"),
    ],
    ids=[
        "gzip",
        "Windows",
        "old Mac",
        "tabs",
        "MaxNodes",
        "short lines",
        "Latin-1",
        "reversed",
        "UTF-16",
        "joined",
    ],
)
def test_a_log_as_people_save_it(read, saved):
    assert read(saved) == read(LOG)


def test_repeated_job_numbers_and_unknown_submit_times_lose_no_job(read):
    workload = read("1 50 0 5 1\n1 -1 0 5 3\n")
    assert len({job.app.id for job in workload.jobs}) == 2
    assert [job.app.submitted for job in workload.jobs] == [50 * SECOND] * 2
    assert workload.nodes[0].capacity == {"vcore": 3000}
    assert "no MaxProcs" in workload.nodes_note


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (LOG + "6 50 -1 five 1\n", "log.swf:8: 'five' is not a number"),
        (LOG + "6 50 -1\n", "log.swf:8: has only 3 fields"),
        (LOG + "6 50 -1 nan 1\n", "not finite"),
        (LOG + "6 50 -1 5 1.5\n", "field 5"),
        (LOG + "6 1e12 -1 5 1\n", "field 2, the submit time, is past the limit"),
        ("; only remarks\n", "holds no jobs"),
        (lzma.compress(LOG.encode()), "is not text"),
        (LOG + "6 50 -1 5 1", "log.swf:8: is cut short after 5 of 18 fields"),
        (LOG.replace("\n5 40", " 5 40"), "log.swf:6: has 36 fields"),
        (gzip.compress(b"1 1 1 1 1\n" * 10**5) * 1000, "limit of 5,000,000 lines"),
        (gzip.compress(LOG.encode())[:-20], "is damaged or cut short"),
        (gzip.compress(b"1" * 10**6), "passes the limit"),
    ],
    ids=range(12),
)
def test_a_bad_log_is_explained(read, data, message):
    with pytest.raises(UserError, match=message):
        read(data)


def test_damage_never_gives_a_traceback(read):
    chance, refused = random.Random(3), 0
    for _ in range(300 * FUZZ):
        data = bytearray(chance.choice([LOG.encode(), gzip.compress(LOG.encode(), mtime=0)]))
        start = chance.randrange(len(data))
        data[start : start + 2] = chance.choice(
            [b"e99", b"-", b"\n", b";", b"\xff", b"inf ", b".", b"9" * 30]
        )
        try:
            assert all(job.run_time >= 0 for job in read(bytes(data)).jobs)
        except UserError:
            refused += 1
    assert 0 < refused < 300 * FUZZ


def test_a_damaged_field_is_refused_or_its_line_is_counted(read):
    chance, refused = random.Random(6), 0
    for _ in range(200 * FUZZ):
        fields = LOG.splitlines()[2].split()[: chance.choice([4, 9, 18, 18])]
        odd = chance.choice(["nan", "inf", "-inf", "1e400", "1e18", "-7", "0", "0.5", "x", "2"])
        fields[chance.randrange(len(fields))] = odd
        try:
            workload = read(LOG + " ".join(fields) + "\n")
        except UserError as error:
            assert "log.swf:8: " in str(error)
            refused += 1
        else:
            runs = min(float(fields[3]), float(fields[4])) > 0
            assert (len(workload.jobs), workload.skipped) == (3 + runs, 3 - runs)
            assert odd not in ("nan", "inf", "-inf", "1e400", "x")
    assert 0 < refused < 200 * FUZZ
