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
# The frame after the one in which the data arrived, so layout and painting count.
TIMER = """
window.drawn = new Promise((resolve) => new MutationObserver(() => {
  if (document.querySelector("main[aria-busy=false]")) {
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now())));
  }
}).observe(document, { subtree: true, attributeFilter: ["aria-busy"] }));
"""


def visit(browser, url):
    with new_page(browser) as page:
        page.add_init_script(TIMER)
        page.goto(url, wait_until="commit")
        seconds = page.evaluate("window.drawn") / 1000
        assert not page.errors, page.errors
        assert page.locator("main tbody tr, main figure").count(), f"{url} shows no data"
        return seconds


def main(state):
    seed_million(state)
    command = [sys.executable, "-m", "bench._simulated", state, str(NODES)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, chromium() as browser:
        try:
            url = server.stdout.readline().strip()
            print(f"With {NODES:,} busy nodes and a million finished applications; median of {VISITS}")
            for name, place in PAGES.items():
                times = [visit(browser, f"{url}/#/{place}") for _ in range(VISITS)]
                median = statistics.median(times)
                report(f"Page usable: {name}", f"{median:.2f} s (worst {max(times):.2f})", "1 s", median <= 1)
        finally:
            server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
