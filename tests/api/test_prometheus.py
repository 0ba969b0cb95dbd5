"""A real Prometheus scrapes the scheduler and an agent, and answers the shipped queries."""

import json
import re
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from tests.support.agent_process import AgentNode
from tests.support.api_site import Site
from tests.support.needs import needs_programs, needs_root
from tests.support.ports import free_port
from tests.support.server import eventually

SHIPPED = Path(__file__).parents[2] / "deploy" / "monitoring"


@contextmanager
def prometheus(folder, scheduler, agent):
    def job(url, **settings):
        return {"job_name": url, "static_configs": [{"targets": [url.removeprefix("http://")]}], **settings}

    token = {"credentials_file": str(scheduler.folder / "api-token")}
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(SHIPPED / "alerts.yaml")],
        "scrape_configs": [
            job(scheduler.url, metrics_path="/ws/v1/metrics", authorization=token),
            job(agent.url),
        ],
    }
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file=prometheus.yaml", f"--web.listen-address={address}"]
    with (
        subprocess.Popen(
            [*command, "--storage.tsdb.path=series", "--log.level=error"], cwd=folder
        ) as process,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=60) as http,
    ):

        def ask(path, **parameters):
            assert process.poll() is None, "Prometheus has exited"
            try:
                response = http.get(path, params=parameters)
            except httpx.ConnectError:
                return {}
            assert response.status_code in (200, 503), response.text
            return response.json()["data"] if response.is_success else {}

        try:
            yield ask
        finally:
            process.kill()


def shipped_queries():
    """An alert's query is taken without its threshold, which a healthy cluster does not cross."""
    panels = json.loads((SHIPPED / "dashboard.json").read_text())["panels"]
    groups = yaml.safe_load((SHIPPED / "alerts.yaml").read_text())["groups"]
    return [
        *(
            target["expr"].replace("$queue", ".*").replace("$__rate_interval", "1m")
            for panel in panels
            for target in panel["targets"]
        ),
        *(re.sub(r" [<>] [\d.]+$", "", rule["expr"]) for group in groups for rule in group["rules"]),
    ]


@needs_root
@needs_programs("prometheus")
def test_every_shipped_query_returns_numbers_and_an_alert_follows_a_fault(cluster, tmp_path):
    with (
        Site(tmp_path, address="0.0.0.0:0", now=time.time_ns()) as site,
        AgentNode(cluster, tmp_path) as agent,
    ):
        site.add_node("n1")
        site.submit("steady")
        site.submit("too-large", cores=100)
        agent.start(f"--scheduler={site.url}", f"--token-file={tmp_path / 'api-token'}")
        with prometheus(tmp_path, site, agent) as ask:

            def has_numbers(query):
                return any(each["value"][1] != "NaN" for each in ask("/query", query=query).get("result", ()))

            unanswered = set(shipped_queries())
            assert len(unanswered) > 20

            def all_answered():
                site.finish("brief")
                unanswered.difference_update([query for query in unanswered if has_numbers(query)])
                time.sleep(0.3)
                return not unanswered

            eventually(all_answered, unanswered)
            eventually(lambda: has_numbers('fairfill_agents{state="reporting"} == 1'))

            site.offer_queues("partitions: [")
            eventually(lambda: has_numbers('ALERTS{alertname="FairfillUnhealthy",check="Queue file"}'))
