"""What takes many nodes, days or users to show: the real API, core and ledger, on a clock that we move."""

import re
from contextlib import ExitStack
from decimal import Decimal
from functools import partial

import pytest
from playwright.sync_api import expect

from fairfill.model.colocation import AgentReport, ControlState, ControlStatus, NodeStatus, Watermarks
from fairfill.model.durations import SECOND
from fairfill.model.events import NodeChanged
from fairfill.model.prices import Prices
from fairfill.model.records import Measurement, Outcome
from fairfill.model.resources import BATCH_CPU
from fairfill.model.specs import NodeSpec
from fairfill.web.pages import page_routes
from tests.support import api_site
from tests.support.api_site import GIB, NOON, Site, size
from tests.support.browser import figure, first_cells, new_page, region, row, tooltip
from tests.support.journals import job
from tests.support.needs import needs_programs

pytestmark = needs_programs("chromium")

HOUR = 3600


@pytest.fixture
def open_site(tmp_path, monkeypatch):
    monkeypatch.setattr(api_site, "serve_api", partial(api_site.serve_api, routes=page_routes()))
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Site(tmp_path, **settings))


@pytest.fixture
def site(open_site, page):
    """The page is closed first, so that it does not complain of a server that has gone."""
    yield open_site()
    page.close()


def refusals(page, status):
    """Chromium logs each refused request, which is no fault of the page's."""
    found = [line for line in page.errors if str(status) in line]
    page.errors[:] = [line for line in page.errors if line not in found]
    return found


def test_each_empty_page_says_what_to_do_next(site, page):
    advice = {
        "": "fairfill submit",
        "apps": "schedulerName: fairfill",
        "apps?user=nobody": "Clear the filters",
        "queues?search=nothing": "No queue has that name",
        "nodes": "kubectl get nodes",
        "usage": "Choose another period",
        "constructor": "Go to the overview",
    }
    for place, text in advice.items():
        page.goto(f"{site.url}/#/{place}")
        expect(page.locator("main")).to_contain_text(text)


def test_one_pages_data_is_never_drawn_as_another_page(site, page):
    page.goto(f"{site.url}/#/apps")
    expect(page.locator("main")).to_contain_text("schedulerName: fairfill")

    # The theme button redraws before the browser has announced the new address.
    page.evaluate("location.hash = '#/queues'; document.querySelector('.session button').click()")
    expect(page.locator("main")).to_contain_text("root")


def test_a_wrong_address_is_explained(site, page):
    page.goto(f"{site.url}/#/apps/100%")
    expect(page.locator(".notice")).to_contain_text("Application not found. Check the name")
    page.goto(f"{site.url}/#/apps?sort=colour")
    expect(page.locator(".notice")).to_contain_text("'colour' is not one of")
    page.close()
    assert refusals(page, 404)
    assert refusals(page, 400)


def test_the_list_sorts_filters_and_pages_with_its_state_in_the_url(site, page):
    site.add_node()
    for number in range(1, 61):
        site.finish(f"app-{number}", seconds=100 - number, user="bob" if number % 20 else "carol")
    page.goto(f"{site.url}/#/apps")
    expect(first_cells(page).first).to_have_text("app-60")

    page.get_by_role("link", name="Ran", exact=True).click()
    expect(row(page, "1 min 39 s").locator("td").first).to_have_text("app-1")
    page.get_by_role("link", name="Next").click()
    expect(first_cells(page)).to_have_text([f"app-{number}" for number in range(51, 61)])
    page.reload()
    expect(first_cells(page).first).to_have_text("app-51")

    page.get_by_label("User").fill("carol")
    expect(first_cells(page)).to_have_text(["app-20", "app-40", "app-60"])
    page.get_by_label("State").select_option("Failed")
    expect(page.locator("main")).to_contain_text("No application matches")
    assert re.search(r"sort=-elapsedTime&user=carol&state=Failed$", page.url)


def test_an_update_keeps_scroll_and_focus_and_an_outage_keeps_what_was_shown(site, page):
    site.add_node()
    for number in range(40):
        site.finish(f"app-{number}")
    page.goto(f"{site.url}/#/apps")
    link = page.get_by_role("link", name="app-5", exact=True)
    link.focus()
    top = link.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0

    site.submit("newest")
    expect(first_cells(page).first).to_have_text("newest")
    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == pytest.approx(top, abs=45)

    page.context.set_offline(True)
    expect(page.locator(".notice")).to_contain_text("The scheduler did not answer")
    expect(link).to_be_focused()
    page.context.set_offline(False)
    expect(page.locator(".notice")).to_have_count(0)
    assert refusals(page, "ERR_INTERNET_DISCONNECTED")


def test_an_application_with_an_awkward_id_shows_its_eviction_and_its_real_use(site, page):
    name = "<i>a/b?c#d%e+f &amp;"
    site.add_node()
    site.submit(name, cores=2, gibs=4)
    site.advance(100)
    status = NodeStatus("node-1", site.now, size(8, 32), {}, {}, {}, {}, [])
    site.report(AgentReport(status, [Measurement(f"{name}-0", site.now, 50 * SECOND, GIB)]))
    site.end(f"{name}-0", outcome=Outcome.EVICTED, detail="<u>memory</u> ran short")

    page.goto(f"{site.url}/#/apps")
    page.get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(name)
    expect(region(page, "Evictions")).to_contain_text("<u>memory</u> ran short")
    expect(region(page, "Requested and used")).to_contain_text("50 s of 3 min 20 s requested · 25%")
    expect(region(page, "Requested and used")).to_contain_text("1 GiB of 4 GiB requested")
    region(page, "Timeline").get_by_role("application").hover()
    expect(tooltip(page)).to_contain_text("Evicted1 min 40 s")


def test_one_troubled_node_among_five_thousand_can_be_found(site, page):
    site.send(*(NodeChanged(NodeSpec(f"node-{number}", size(8, 32))) for number in range(5000)))
    control = ControlStatus("cpu-qos", ControlState.FAILED, "cpu.idle did not stay", "upgrade the kernel")
    marks = {"vcore": Watermarks(30, 80), "memory": Watermarks(30, 60)}
    site.report(
        AgentReport(
            NodeStatus("node-4321", site.now, size(8, 32), size(3, 8), size(1, 2), {}, marks, [control])
        )
    )

    page.goto(site.url)
    expect(page.locator(".notice")).to_contain_text("node-4321: cpu-qos failed")

    page.get_by_role("link", name="Nodes").click()
    mark = page.locator("path.trouble")
    assert mark.bounding_box()["width"] >= 4
    mark.click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("node-4321")
    expect(region(page, "Real use")).to_contain_text("3 cores online · 1 core offline")
    expect(region(page, "Real use")).to_contain_text("over 60%")
    expect(region(page, "Controls")).to_contain_text("upgrade the kernel")

    page.go_back()
    page.get_by_role("link", name="Needing attention").click()
    expect(first_cells(page)).to_have_text(["node-4321"])


def test_days_and_times_are_the_browsers_own(site, browser):
    site.add_node()
    site.finish("evening", seconds=10 * HOUR, cores=2)  # From 17:30 to 03:30 in India.
    with new_page(browser, timezone_id="Asia/Kolkata") as page:
        page.clock.set_fixed_time(NOON / SECOND + 24 * HOUR)
        page.goto(f"{site.url}/#/apps")
        expect(row(page, "evening")).to_contain_text("Jan 15, 17:30:00")

        page.goto(f"{site.url}/#/usage?by=user&period=custom")
        page.get_by_label("From").fill("2027-01-10")
        expect(page).to_have_url(re.compile("from=2027-01-10"))
        expect(figure(page, "CPU")).to_contain_text("20core-hours")
        chart = page.get_by_role("application")
        expect(chart.locator("..")).to_contain_text("Jan 11")
        expect(page.locator("main")).not_to_contain_text("Dec ")
        chart.press("End")
        expect(tooltip(page)).to_contain_text("Jan 16alice7 core-hours")
        page.evaluate("location.hash = location.hash.replace('01-10', '01-12')")  # It shrinks under the pick.
        expect(page.locator("main")).not_to_contain_text("Jan 11")
        chart.press("ArrowLeft")
        expect(tooltip(page)).to_contain_text("Jan 15alice13 core-hours")

        page.get_by_label("To", exact=True).fill("2027-01-15")
        expect(figure(page, "CPU")).to_contain_text("13core-hours")
        assert page.errors == []


def test_the_usage_page_counts_evicted_borrowers_and_says_what_has_no_price(site, page):
    site.backend.prices = Prices({"memory": Decimal(1)})
    site.ledger.write(
        [job(1, NOON - HOUR * SECOND, NOON, resources={BATCH_CPU: 2000}, outcome=Outcome.EVICTED)]
    )
    page.clock.set_fixed_time(NOON / SECOND)
    page.goto(f"{site.url}/#/usage")
    expect(page.locator(".notice")).to_contain_text("Counted as free, for want of a price: vcore.")
    expect(figure(page, "CPU")).to_contain_text("2core-hours")
    expect(figure(page, "Lost to eviction")).to_contain_text("100%")


@pytest.mark.parametrize(("users", "rest"), [(10, "2 others"), (101, "The largest 8 of 101")])
def test_the_usage_chart_names_the_largest_users_and_accounts_for_the_rest(site, page, users, rest):
    site.add_node(cores=6000)
    for number in range(1, users + 1):
        site.submit(f"app-{number}", user=f"user-{number}", cores=number)
    site.advance(HOUR)
    page.clock.set_fixed_time(site.now / SECOND)
    asked = set()  # A refresh asks the same again.
    page.on("request", lambda request: asked.add(request.url))
    page.goto(f"{site.url}/#/usage?by=user")
    page.get_by_role("application").press("End")
    assert sum("/ws/v1/usage" in url for url in asked) == 2
    expect(tooltip(page)).to_contain_text(f"user-{users}{users} core-hours")
    expect(tooltip(page)).to_contain_text(f"user-{users - 7}{users - 7} core-hours")
    expect(region(page, "CPU by user")).to_contain_text(rest)
    expect(figure(page, "CPU")).to_contain_text(f"{users * (users + 1) // 2:,}core-hours")


def test_usage_is_shown_by_any_label(site, page):
    site.add_node(cores=10)
    site.submit("a", cores=3, labels={"team": "red", "project": "<b>x</b>"})
    site.submit("b", cores=1)
    site.advance(HOUR)
    page.clock.set_fixed_time(site.now / SECOND)
    page.goto(f"{site.url}/#/usage")

    page.get_by_role("link", name="By label").click()
    expect(first_cells(page)).to_have_text(["red", "none"])
    page.get_by_label("Label: team").fill("project")
    expect(first_cells(page)).to_have_text(["<b>x</b>", "none"])

    page.goto(f"{site.url}/#/usage?by=label:team&period=custom&from=2027-01-20&to=2027-01-10")
    page.get_by_role("application").wait_for()
    expect(first_cells(page)).to_have_text(["red", "none"])
    expect(region(page, "CPU by team")).to_be_visible()
    assert page.errors == []


def test_a_server_that_needs_a_token_asks_for_one_and_shows_that_users_work(open_site, page):
    site = open_site(address="0.0.0.0:0")
    site.add_node()
    site.submit("hers", user="alice")
    site.submit("his", user="bob")
    page.goto(f"{site.url}/#/apps")

    page.get_by_label("Token").fill("guessed")
    page.keyboard.press("Enter")
    expect(page.locator(".notice")).to_contain_text("That token was refused")

    page.get_by_label("Token").fill(f" {site.tokens.token_for('alice')} ")
    page.keyboard.press("Enter")
    expect(first_cells(page)).to_have_text(["hers"])
    expect(page.locator(".notice")).to_contain_text("Only your own work is shown")
    assert refusals(page, 401)
    for section in ("Overview", "Queues", "Nodes", "Usage"):
        page.get_by_role("navigation").get_by_role("link", name=section).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(section)
        expect(page.locator(".live.good")).to_be_visible()
    assert page.errors == []

    page.get_by_role("button", name="Sign out alice").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length + document.cookie.length") == 0

    page.add_init_script("Object.defineProperty(window, 'isSecureContext', { value: false })")
    page.reload()
    expect(page.locator(".notice")).to_contain_text("You cannot sign in over plain HTTP")
    expect(page.get_by_label("Token")).to_have_count(0)
    page.close()
    refusals(page, 401)


def test_the_policy_stops_inline_script_and_markup_from_strings(site, page):
    response = page.goto(site.url)
    assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    page.close()
    refusals(page, "TrustedHTML")
    assert (
        site.http.get("/assets/main.js", headers={"If-None-Match": response.headers["etag"]}).status_code
        == 304
    )
