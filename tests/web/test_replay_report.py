import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect

from fairfill.model.durations import HOUR
from fairfill.web.report import POINTS, ReportJob, ReportRun, means, render_report
from tests.support.browser import region, row, tooltip
from tests.support.needs import needs_programs
from tests.support.server import FAIRFILL

needs_chromium = needs_programs("chromium")

HOSTILE = "</script><!--<script>alert(1)</script>{style}"
STEP = 7
moments = st.integers(0, POINTS * STEP - 1)


def show(page, path):
    """Returns what the page asked for."""
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    return asked


@needs_chromium
def test_the_command_writes_one_file_that_compares_the_runs(tmp_path, page):
    # Two cores. Two jobs come while the first runs, and the short one waits less if it may go first.
    jobs = [(1, 0, 100), (2, 1, 1000), (3, 2, 10)]
    lines = [f"{job} {at} -1 {run} 2 -1 -1 2 {run} -1 1 1 1 -1 1 -1 -1 -1" for job, at, run in jobs]
    (tmp_path / "log.swf").write_text("\n".join(["; MaxProcs: 2", *lines]))
    options = ["--policy=fifo", "--policy=shortest", "--html=report.html"]
    subprocess.run([FAIRFILL, "replay", "log.swf", *options], cwd=tmp_path, check=True)

    assert show(page, tmp_path / "report.html") == [(tmp_path / "report.html").as_uri()]
    expect(row(page, "Longest wait").get_by_role("cell")).to_have_text(
        ["Longest wait", "18 min 18 s", "\N{MINUS SIGN}90% 1 min 49 s"]
    )
    region(page, "CPU in use").get_by_role("application").press("Home")
    expect(tooltip(page)).to_contain_text("fifo2 coresshortest2 cores")


@needs_chromium
def test_names_stay_text(tmp_path, page):
    job = ReportJob(HOSTILE, HOSTILE, {"vcore": 1000}, 0, HOUR, 2 * HOUR)
    (tmp_path / "report.html").write_text(
        render_report(HOSTILE, [ReportRun(HOSTILE, {"jobs": 1}, {"vcore": 2000}, [job])])
    )
    show(page, tmp_path / "report.html")
    expect(page).to_have_title(f"Replay of {HOSTILE}")
    expect(row(region(page, "Mean wait of the busiest users"), "1 h")).to_contain_text(HOSTILE)


@needs_chromium
def test_a_replay_in_which_nothing_ran_says_what_to_check(tmp_path, page):
    (tmp_path / "report.html").write_text(render_report("log", [ReportRun("default", {"jobs": 0}, {}, [])]))
    show(page, tmp_path / "report.html")
    expect(page.locator("main")).to_contain_text("No job ran")


@given(st.lists(st.tuples(st.integers(0, 9), moments, moments), max_size=6))
def test_each_point_is_the_mean_over_its_step(drawn):
    spans = [(amount, min(ends), max(ends)) for amount, *ends in drawn]
    expected = [
        sum(amount * max(0, min(end, at + STEP) - max(start, at)) for amount, start, end in spans) / STEP
        for at in range(0, POINTS * STEP, STEP)
    ]
    assert means(spans, 0, STEP) == pytest.approx(expected, abs=0.001)
