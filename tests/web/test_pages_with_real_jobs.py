"""Every page, in Chromium, against `fairfill serve` and the processes that it runs."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import figure, first_cells, region, row, tooltip
from tests.support.needs import needs_programs
from tests.support.server import running_server

pytestmark = needs_programs("chromium")

MARKUP = """<img src=x onerror="alert(1)"><b>bold</b>"""
QUEUES = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: lab
            queues:
              - {name: batch, resources: {guaranteed: {vcore: 1}, max: {vcore: 2}}}
          - name: ops
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    prices = tmp_path_factory.mktemp("prices") / "prices.yaml"
    prices.write_text("currency: EUR\nperHour: {vcore: 3600}\n")
    with running_server("--prices", prices, queues=QUEUES) as server:
        server.failed = server.submit("sleep 0.3; exit 3", "--queue", "root.ops", "--name", "broken")
        server.wait_for(server.failed)
        server.running = server.submit("sleep 600", "--queue", "lab.batch", "--tasks", "2", "--name", MARKUP)
        server.wait_for(server.running, "Running")
        server.waiting = server.submit("sleep 600", "--queue", "lab.batch")
        yield server


def test_the_overview_shows_what_runs_why_the_rest_waits_and_a_rejected_queue_file(server, page):
    page.goto(server.url)
    expect(figure(page, "Running")).to_contain_text("2 tasks")
    expect(figure(page, "CPU requested")).to_contain_text("2 of 4 cores")
    expect(region(page, "Why work waits")).to_contain_text("Queue maximum")

    region(page, "CPU").get_by_role("application").press("End")
    expect(tooltip(page)).to_contain_text("Requested2 cores")

    server.queue_file.write_text(QUEUES.replace("vcore: 2", "vcore: lots"))
    expect(page.locator(".notice.bad", has_text="Queue file")).to_contain_text("lots")
    page.get_by_role("navigation").get_by_role("link", name="Queues").click()
    expect(page.locator(".notice")).to_contain_text("these queues are from the one before")
    server.queue_file.write_text(QUEUES)


def test_the_queue_tree_shows_borrowing_and_backlog_and_folds(server, page):
    page.goto(f"{server.url}/#/queues")
    for text in ("2 of 2 cores", "1 core borrowed", "1 task"):
        expect(row(page, "batch")).to_contain_text(text)

    page.get_by_role("button", name="Queues under root.lab").press("Enter")
    expect(first_cells(page)).to_have_text(["root", "lab", "ops"])
    page.reload()
    expect(first_cells(page)).to_have_text(["root", "lab", "ops"])

    page.get_by_role("link", name="ops").click()
    expect(first_cells(page)).to_have_text([f"{server.failed}broken"])


def test_a_name_with_markup_is_found_and_stays_text(server, page):
    page.goto(f"{server.url}/#/apps")
    expect(first_cells(page)).to_have_count(3)
    page.keyboard.type("/<b>BOLD")
    expect(first_cells(page)).to_have_text([server.running + MARKUP])

    page.get_by_role("link", name=server.running).press("Enter")
    expect(page.locator(".heading")).to_contain_text(MARKUP)
    expect(region(page, "Details")).to_contain_text(MARKUP)
    expect(row(region(page, "Tasks"), "Running")).to_have_count(2)
    expect(page.locator("main img")).to_have_count(0)

    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("<b>BOLD")


def test_an_application_says_why_it_waits_or_how_it_ended_and_what_it_cost(server, page):
    page.goto(f"{server.url}/#/apps/{server.waiting}")
    expect(region(page, "Why it waits")).to_contain_text("root.lab.batch")
    expect(region(page, "Timeline")).to_contain_text("No task has started")

    page.goto(f"{server.url}/#/apps/{server.failed}")
    expect(region(page, "Tasks")).to_contain_text("exit 3")
    (run,) = server.app(server.failed)["tasks"]
    shown = re.search(r"[\d.]+(?= EUR)", figure(page, "Cost").inner_text())[0]
    assert float(shown) == pytest.approx((run["end"] - run["start"]) / 1e9, abs=0.006)


def test_the_heat_map_leads_by_keyboard_to_the_node_and_its_tasks(server, page):
    page.goto(f"{server.url}/#/nodes")
    page.get_by_role("application").press("ArrowRight")
    expect(tooltip(page)).to_contain_text("CPU requested50%")
    page.keyboard.press("Enter")
    expect(row(region(page, "Tasks"), server.running)).to_have_count(2)
    expect(region(page, "Real use")).to_contain_text("High watermark")
    expect(region(page, "Controls")).to_contain_text("cpu-qos")


def test_usage_is_charted_by_queue_and_downloads_as_csv(server, page):
    page.goto(f"{server.url}/#/usage")
    expect(region(page, "CPU by queue").get_by_role("listitem")).to_have_text(["root.lab.batch", "root.ops"])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert {"root.lab.batch", "root.ops"} <= {each["queue"] for each in rows}


def test_every_page_fits_a_phone_and_follows_the_dark_setting(server, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    (node,) = server.get("/ws/v1/partition/default/nodes")
    for place in (
        "",
        "queues",
        "apps",
        f"apps/{server.running}",
        "nodes",
        f"nodes/{node['nodeID']}",
        "usage",
    ):
        page.goto(f"{server.url}/#/{place}")
        expect(page.locator(f"nav [aria-current][href='#/{place.partition('/')[0]}']")).to_be_visible()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, place

    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 23)")
    page.get_by_role("button", name="Theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 248)")
