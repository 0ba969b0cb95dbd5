"""The usage route and `fairfill usage`, on a real server."""

import codecs
import csv
import io
import subprocess
import sys
from decimal import Decimal

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from fairfill.cli.main import app
from fairfill.config.prices import load_prices
from fairfill.model.durations import HOUR, MINUTE, SECOND
from fairfill.model.errors import UserError
from fairfill.model.records import Journal, Measurement, Outcome
from fairfill.model.resources import BATCH_CPU, GPU
from tests.support.api_site import GIB, running_site, site  # noqa: F401
from tests.support.journals import at, job

USAGE = "/ws/v1/usage"
MAY = at("2026-05-10T00:00Z")
FORMULAS = ["=1+1", "+cmd", "-2", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1", '"=1', "\x1b[2Jx"]


def cores(count, **more):
    return {"vcore": count * 1000, **more}


def add_history(ledger):
    """May 2026 has ordinary work, and June has awkward names."""
    ann = {"queue": "root.eng.etl", "groups": ("dev", "ops"), "labels": {"project": "maps"}}
    bo = {"user": "bo", "queue": "root.eng.ml"}
    journals = [
        job(1, MAY, MAY + 2 * HOUR, resources=cores(4, memory=8 * GIB), wait=MINUTE, **ann),
        job(2, MAY, MAY + HOUR, resources=cores(1, **{GPU: 2}), instance_type="p4", wait=3 * MINUTE, **bo),
        job(3, MAY, MAY + HOUR, resources=cores(3), outcome=Outcome.PREEMPTED, **bo),
        job(4, MAY, MAY + HOUR, resources=cores(5), placeholder=True, **bo),
        job(5, MAY, MAY + HOUR, resources={BATCH_CPU: 10_000}, estimated=True, **bo),
        *(job(10 + n, MAY + 800 * HOUR, MAY + 801 * HOUR, user=name) for n, name in enumerate(FORMULAS)),
    ]
    measured = [
        Measurement("task-1", MAY + 2 * HOUR, 2 * HOUR, 2 * GIB),
        Measurement("task-2", MAY + HOUR // 2, HOUR // 4, 0),
        Measurement("task-3", MAY + HOUR, 4 * HOUR, 0),
    ]
    ledger.write(journals, measured)


@pytest.fixture(scope="module")
def billed(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("usage")) as running:
        add_history(running.ledger)
        yield running


@pytest.fixture
def prices(tmp_path):
    path = tmp_path / "prices.yaml"
    path.write_text("""
        currency: EUR
        perHour: {cpu: 0.1, memory: 0.01, gpu: 2}
        instanceTypes: {p4: {gpu: 3}}
        factors: {borrowed: 0.25, preempted: 0}
    """)
    return path


def usage(server, *words):
    words = ["usage", *map(str, words), "--server", server.url]
    return CliRunner().invoke(app, words, catch_exceptions=False)


def cells(output):
    return [[cell.strip() for cell in line.split("  ") if cell.strip()] for line in output.splitlines()]


def core_hours(use):
    return Decimal(use.get("requested", {}).get("vcore", 0)) / 3_600_000


def test_a_job_across_the_end_of_january_is_split_between_the_months(site):  # noqa: F811
    """Known fault 4."""
    site.now = at("2027-01-31T23:00Z")
    site.submit("nightly", cores=4)
    site.advance(2 * 3600)
    while_running = site.get(USAGE, since="2027-01", step="month")
    site.advance(3600)
    site.end("nightly-0")
    site.advance(3600)

    assert [core_hours(row) for row in while_running["rows"]] == [4, 4]
    assert [
        core_hours(site.get(USAGE, period=month)["total"]) for month in ("2027-01", "2027-02", "2027")
    ] == [4, 8, 12]
    in_the_azores = site.get(USAGE, period="2027", step="month", timeZone="Atlantic/Azores")["rows"]
    assert [(row["start"], core_hours(row)) for row in in_the_azores] == [
        ("2027-01-01T00:00:00-01:00", 8),
        ("2027-02-01T00:00:00-01:00", 4),
    ]


def test_huge_totals_keep_every_digit_and_a_clock_that_steps_back_gives_no_negative_time(site):  # noqa: F811
    backwards = job(2, MAY, MAY + HOUR)
    backwards = Journal(MAY, backwards.apps, [replace(backwards.intervals[0], end=MAY - HOUR)])
    site.ledger.write([job(1, MAY, MAY + 10**7 * SECOND + 1, resources={"memory": 2**63 - 1}), backwards])
    site.ledger.roll_up()

    total = site.get(USAGE, period="2026")["total"]

    assert total["requested"] == {"memory": "92233720368547767293372036.854775807"}


def test_kinds_of_use_waits_and_cost_are_shown_apart(billed, prices):
    done = usage(billed, "2026-05", "--prices", prices)

    heading, ann, bo, total = cells(done.stdout)
    assert dict(zip(heading, zip(ann, bo, total, strict=True), strict=True)) == {
        "USER": ("ann", "bo", "TOTAL"),
        "CORE-H": ("8.00", "1.00", "9.00"),
        "GIB-H": ("16.00", "-", "16.00"),
        "GPU-H": ("-", "2.00", "2.00"),
        "BORROWED CORE-H": ("-", "10.00", "10.00"),
        "PREEMPTED CORE-H": ("-", "3.00", "3.00"),
        "HELD CORE-H": ("-", "5.00", "5.00"),
        "MEASURED CORE-H": ("2.00", "4.25", "6.25"),
        "CPU USED": ("25%", "121%", "54%"),
        "MEMORY USED": ("25%", "-", "25%"),
        "APPS": ("1", "4", "5"),
        "MEAN WAIT": ("1m", "45s", "48s"),
        "MAX WAIT": ("1m", "3m", "3m"),
        "COST EUR": ("0.96", "6.85", "7.81"),
    }
    assert "The end of 1 of the tasks is estimated" in done.stderr


def test_queues_come_with_their_subtree_totals(billed):
    rows = cells(usage(billed, "May 2026", "--by", "queues,day", "--queue", "ENG").stdout)
    assert [row[:3] for row in rows[1:-1]] == [
        ["2026-05-10", "root.*", "9.00"],
        ["2026-05-10", "root.eng.*", "9.00"],
        ["2026-05-10", "root.eng.etl", "8.00"],
        ["2026-05-10", "root.eng.ml", "1.00"],
    ]


def test_the_most_wasteful_come_first(billed, prices):
    assert cells(usage(billed, "2026-05", "--waste", "--prices", prices).stdout)[1:] == [
        ["app-1", "ann", "root.eng.etl", "8.00", "25%", "16.00", "25%", "0.72"],
        ["app-2", "bo", "root.eng.ml", "0.50", "50%", "-", "-", "0.025"],
    ]
    lines = csv.DictReader(
        io.StringIO(usage(billed, "--since", "2026-05-10T01:00", "--waste", "--csv").stdout)
    )
    assert [(line["application"], line["measured_vcore_core_hours"]) for line in lines] == [("app-1", "1")]


def test_csv_is_in_hours_and_the_same_from_the_command_and_the_route(billed):
    text = billed.ask(USAGE, period="2026-05", by="label:project", format="csv").text
    assert usage(billed, "2026-05", "--by", "label:project", "--csv").stdout.splitlines() == text.splitlines()

    columns = (
        "label:project",
        "requested_vcore_core_hours",
        "requested_nvidia.com/gpu_hours",
        "mean_wait_seconds",
    )
    found = [[line[name] for name in columns] for line in csv.DictReader(io.StringIO(text))]
    assert found == [["", "1", "2", "45"], ["maps", "8", "0", "60"]]


def test_the_csv_counts_an_evicted_borrowers_cores_with_the_other_preempted_ones(site):  # noqa: F811
    site.ledger.write([job(1, MAY, MAY + HOUR, resources={BATCH_CPU: 2000}, outcome=Outcome.EVICTED)])

    (row,) = csv.DictReader(usage(site, "2026-05", "--csv").stdout.splitlines())

    assert row["preempted_vcore_core_hours"] == "2"
    assert not [heading for heading in row if "batch" in heading]


def test_a_column_of_the_csv_adds_up_to_the_total(billed, prices):
    text = usage(billed, "2026-05", "--by", "queue", "--prices", prices, "--csv").stdout
    lines = list(csv.DictReader(io.StringIO(text)))

    assert sum(Decimal(line["cost"]) for line in lines) == Decimal("7.81")
    assert [(line["queue"], line["queue_level_1"]) for line in lines] == [
        ("root.eng.etl", "root.eng"),
        ("root.eng.ml", "root.eng"),
    ]


def test_a_spreadsheet_neither_rounds_nor_garbles_a_name(site):  # noqa: F811
    site.ledger.write(job(MAY + n, MAY, MAY + HOUR, id=name) for n, name in enumerate(["007", "42", "Zoë"]))

    data = site.ask(USAGE, period="2026-05", by="application", format="csv").content

    assert data.startswith(codecs.BOM_UTF8)
    assert [(line["application"], line["run"]) for line in csv.DictReader(io.StringIO(data.decode()))] == [
        ("'007", f"'{MAY}"),
        ("42", f"'{MAY + 1}"),
        ("Zoë", f"'{MAY + 2}"),
    ]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_name_becomes_a_formula_or_steers_the_terminal(billed, delimiter):
    text = usage(billed, "2026-06", "--csv").stdout
    lines = list(csv.reader(io.StringIO(text), delimiter=delimiter))

    assert len(lines) == 1 + len(FORMULAS)
    assert not [cell for line in lines for cell in line if cell.lstrip(' "').startswith(tuple("=+-@"))]
    assert "\x1b" not in text + usage(billed, "2026-06").stdout


def test_an_application_is_priced_over_its_whole_life(billed):
    query = {"application": "app-1", "by": "application", "prices": '{"perHour": {"vcore": "0.5"}}'}
    assert [(row["key"], row["cost"]) for row in billed.get(USAGE, **query)["rows"]] == [
        ({"application": "app-1", "run": "1"}, "4")
    ]


def test_the_route_reads_prices_as_it_would_a_file(billed):
    assert billed.get(USAGE, application="app-1", prices='{"perHour": {"cpu": 0.5}}')["total"]["cost"] == "4"


@pytest.mark.parametrize("form", [(), ("--csv",)])
def test_a_bill_says_what_it_counted_as_free_or_estimated(billed, prices, form):
    assert "as free" not in usage(billed, "2026-05", "--prices", prices, *form).stderr
    prices.write_text("perHour: {cpu: 1, memory: 0, nvidia.io/gpu: 2}")

    notes = usage(billed, "2026-05", "--prices", prices, *form).stderr

    assert "Counted as free, for want of a price: nvidia.com/gpu.\n" in notes
    assert "The end of 1 of the tasks is estimated" in notes


def test_a_bill_by_a_label_that_nothing_has_says_so(billed):
    def notes(period, by):
        return " ".join(billed.get(USAGE, period=period, by=by).get("notes", []))

    assert "None of this work has the label 'taem'." in notes("2026-05", "queue,label:taem")
    assert "label" not in notes("2026-05", "label:project") + notes("2020-01", "label:taem")


def test_a_misspelt_instance_type_gives_no_bill(site, prices):  # noqa: F811
    kinds = ["p4d.24xlarge", "m5.large"]
    site.ledger.write(job(run, MAY, MAY + HOUR, instance_type=kind) for run, kind in enumerate(kinds))

    def bill(types):
        prices.write_text(f"perHour: {{cpu: 1}}\ninstanceTypes: {{{types}}}")
        done = usage(site, "2026-05", "--prices", prices)
        return cells(done.stdout)[-1][-1], done.stderr.splitlines()[1:]

    usual = "Charged the usual prices, since instanceTypes does not name them: m5.large."
    assert bill("P4D-24xlarge: {cpu: 10}") == ("11.00", [usual])
    assert bill("p4d.24xlarge: {cpu: 10}, m5.xlarge: {cpu: 2}, m5.large: {}") == ("11.00", [])
    with pytest.raises(UserError, match=r"p4d.24xlrage, which nothing has ever run on, but not p4d.24xlarge"):
        bill("p4d.24xlrage: {cpu: 10}")

    site.backend.prices = load_prices(prices)
    report = site.get(USAGE, period="2026-05")
    assert ("cost" in report["total"], core_hours(report["total"])) == (False, 2)
    assert report["notes"][0].startswith("Costs are left out, because the prices name")


def test_a_resource_that_is_priced_on_another_type_only_is_named_as_free(billed):
    prices = '{"perHour": {"cpu": 1, "memory": 1}, "instanceTypes": {"h100": {"gpu": 9}}}'
    assert billed.get(USAGE, period="2026-05", prices=prices)["unpriced"] == [GPU]


def test_a_bill_by_group_says_when_somebody_counts_twice(billed):
    assert "add up to more than the total" in usage(billed, "2026-05", "--by", "group").stderr
    assert "add up to more" not in usage(billed, "2026-05", "--by", "group,queue", "--user", "bo").stderr


def test_a_repeated_filter_counts_each_of_its_names(billed):
    def users(*names):
        options = [word for name in names for word in ("--user", name)]
        return [line[0] for line in cells(usage(billed, "2026-05", *options).stdout)[1:-1]]

    assert (users("bo", "nobody"), sorted(users("ann", "bo"))) == (["bo"], ["ann", "bo"])


def test_a_mistaken_filter_does_not_pass_for_no_use(billed):
    assert "a queue needs its whole path" in usage(billed, "2026-05", "--queue", "ml").stderr
    with pytest.raises(UserError, match="there is no application 'app-99'"):
        usage(billed, "--application", "app-99")
    with pytest.raises(UserError, match="application may be given only once"):
        usage(billed, "--application", "app-1", "--application", "app-2")
    with pytest.raises(UserError, match="--user is empty"):
        usage(billed, "--user", "")
    with pytest.raises(UserError, match="takes no --by"):
        usage(billed, "--waste", "--by", "queue")


@pytest.fixture
def guarded(tmp_path, monkeypatch):
    """It asks for tokens, as it would on any address but loopback."""
    monkeypatch.setattr("fairfill.api.server.is_loopback", lambda _: False)
    with running_site(tmp_path) as running:
        add_history(running.ledger)
        yield running


def test_people_see_only_their_own_usage(guarded):
    token = guarded.tokens.token_for("bo")
    report = guarded.get(USAGE, token, period="2026", by="user", waste=5)

    assert [row["key"] for row in report["rows"]] == [{"user": "bo"}]
    assert ([each["user"] for each in report["waste"]], core_hours(report["total"])) == (["bo"], 1)
    assert guarded.get(USAGE, token, application="app-1")["total"] == {}
    assert guarded.ask(USAGE, token, user="ann").status_code == 403
    assert guarded.ask(USAGE, token, user=["bo", "ann"]).status_code == 403
    assert guarded.ask(USAGE).status_code == 401


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"period": "01/05/2026"}, "ambiguous"),
        ({"period": "2026", "since": "7d"}, "either a period, or since and until"),
        ({"since": "2030"}, "the window is empty"),
        ({"by": "colour"}, "cannot group by 'colour'; choose from user"),
        ({"users": "ann"}, "there is no parameter 'users'"),
        ({"period": ["2026", "2027"]}, "period may be given only once"),
        ({"user": ["ann", " "]}, "user is empty"),
        ({"namespace": ""}, "namespace is empty; leave it out"),
        ({"since": "1990", "step": "hour"}, "over 10,000 periods"),
        ({"prices": '{"perHour": {"vcore": "1e999999999"}}'}, "is not a number from 0"),
        ({"prices": '{"perHour": {"memroy": 1}}'}, "did you mean memory?"),
    ],
)
def test_a_doubtful_question_is_refused_with_its_cause(billed, query, cause):
    answer = billed.ask(USAGE, **query)
    assert answer.status_code == 400
    assert cause in answer.json()["message"]


TOO_MANY_ROWS = """
import pathlib, resource, sys
from fairfill.ledger.store import Ledger
from fairfill.model.durations import HOUR
from fairfill.model.usage import UsageQuery
from tests.support.journals import job

resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
with Ledger.open(pathlib.Path(sys.argv[1])) as ledger:
    ledger.take_over()
    ledger.write(job(run, 0, None, user=f"user-{run}") for run in range(1000))
    ledger.report(UsageQuery(range(0, 10_000 * HOUR, HOUR), ["user"]), 10_000 * HOUR)
"""


def test_a_report_of_ten_million_rows_is_refused_under_a_memory_cap(tmp_path, request):
    command = [sys.executable, "-c", TOO_MANY_ROWS, tmp_path]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, check=False)
    assert "UserError: the report would have over 100,000 rows" in done.stderr


def test_too_many_applications_are_refused_without_reading_their_tasks(site, monkeypatch):  # noqa: F811
    site.ledger.write(job(run, MAY, MAY + HOUR) for run in range(3))
    site.ledger.roll_up()
    monkeypatch.setattr("fairfill.ledger.gathering.MOST_ROWS", 2)
    monkeypatch.delattr("fairfill.ledger.gathering.add_intervals")
    with pytest.raises(UserError, match="over 2 rows"):
        usage(site, "2026-05", "--by", "application")
