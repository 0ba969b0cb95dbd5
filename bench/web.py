"""From a first visit, with an empty cache, until each page has drawn its data."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench._report import report
from bench._seeding import MILLION_MONTH, seed_million
from tests.support.browser import chromium, new_page

NODES = 5000
VISITS = 3
# Days that begin on another hour, or in the middle of one, take more adding up.
ZONES = ["UTC", "America/New_York", "Asia/Kolkata"]
MONTH = f"period=custom&from={MILLION_MONTH}-01&to={MILLION_MONTH}-31"
PAGES = {
    "overview, with a day of history": "?span=24h",
    "queues": "queues",
    "applications": "apps",
    "applications, searched": "apps?search=batch-77777",
    "applications, filtered and sorted": "apps?user=user-7&state=Failed&sort=-waitTime",
    "one finished application": "apps/batch-500000",
    "one running application": "apps/train-1",
    "nodes": "nodes",
    "one node": "nodes/node-4000",
    "a month's usage by queue": f"usage?by=queue&{MONTH}",
    "a month's usage by user": f"usage?by=user&{MONTH}",
}
# Each time is taken after the next frame, so layout and painting count.
TIMER = """
const painted = (selector) => new Promise((resolve) => new MutationObserver((_, observer) => {
  if (!document.querySelector(selector)) return;
  observer.disconnect();
  requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)));
}).observe(document, { subtree: true, childList: true }));
const usable = "main[aria-busy=false]";
window.times = Promise.all([usable, `${usable}:not(:has(.loading))`].map(painted));
"""


def visit(browser, url, zone):
    """Seconds until it is usable, and until it is whole: the usage page draws its chart after its table."""
    with new_page(browser, timezone_id=zone) as page:
        page.add_init_script(TIMER)
        page.goto(url, wait_until="commit")
        seconds = page.evaluate("window.times")
        assert not page.errors, page.errors
        assert page.locator("main tbody tr, main figure").count(), f"{url} shows no data"
        return seconds


def median_visit(browser, url, zone="UTC"):
    return map(statistics.median, zip(*(visit(browser, url, zone) for _ in range(VISITS)), strict=True))


def main(state):
    seed_million(state)
    command = [sys.executable, "-m", "bench._simulated", state, str(NODES)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, chromium() as browser:
        try:
            url = server.stdout.readline().strip()
            print(f"With {NODES:,} busy nodes and a million finished applications; median of {VISITS}")
            for name, place in PAGES.items():
                if place.startswith("usage"):
                    for zone in ZONES:
                        usable, whole = median_visit(browser, f"{url}/#/{place}", zone)
                        report(f"Page usable: {name}, in {zone}", f"{usable:.2f} s", "1 s", usable <= 1)
                        report("  and its chart drawn", f"{whole:.2f} s", "1 s", whole <= 1)
                else:
                    usable, _ = median_visit(browser, f"{url}/#/{place}")
                    report(f"Page usable: {name}", f"{usable:.2f} s", "1 s", usable <= 1)
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
