import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from fairfill.kubeclient import credentials
from fairfill.kubeclient.api import ApiError, connect, refusal
from fairfill.kubeclient.objects import Node
from fairfill.kubeclient.watch import Mirror
from fairfill.model.errors import UserError
from tests.support.faulty_proxy import FaultyProxy
from tests.support.kube_objects import NODES, node


@pytest.fixture
def proxy(cluster):
    with FaultyProxy(cluster) as running:
        yield running


@asynccontextmanager
async def mirror_of_nodes(proxy, **options):
    async with connect(str(proxy.kubeconfig)) as api:
        changes = []
        mirror = Mirror(api, NODES, Node, lambda: changes.append(set(mirror.objects)), **options)
        task = asyncio.create_task(mirror.run())
        await until(lambda: proxy.open_watches)
        yield mirror, changes
        assert not task.done()
        task.cancel()


async def until(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.02)


def test_a_new_list_reports_only_what_changed_while_the_history_was_lost(cluster, proxy):
    async def story():
        for name in ("stays", "goes", "reborn"):
            cluster.create(NODES, node(name))
        async with mirror_of_nodes(proxy) as (mirror, changes):
            proxy.silence_watches()
            cluster.delete(f"{NODES}/goes")
            cluster.delete(f"{NODES}/reborn")
            reborn = cluster.create(NODES, node("reborn"))
            changes.clear()
            proxy.expire_watches()
            await until(lambda: "goes" not in mirror.objects)
            assert mirror.objects.keys() == {"stays", "reborn"}
            assert mirror.objects["reborn"].metadata.uid == reborn["metadata"]["uid"]
            assert len(changes) == 2

    asyncio.run(story())


def test_a_silent_watch_resumes_where_it_was_without_a_new_list(cluster, proxy):
    async def story():
        async with mirror_of_nodes(proxy, renew_seconds=1) as (mirror, changes):
            proxy.silence_watches()
            cluster.create(NODES, node("brief"))
            cluster.delete(f"{NODES}/brief")
            cluster.create(NODES, node("late"))
            await until(lambda: "late" in mirror.objects)
            assert changes == [{"brief"}, set(), {"late"}]

    asyncio.run(story())


@pytest.mark.parametrize("damage", [(b'"spec":{}', b'"spec":7'), (b'"spec":{}', b'"spec":{')])
def test_a_malformed_object_does_not_stop_a_watch(cluster, proxy, damage):
    async def story():
        async with mirror_of_nodes(proxy) as (mirror, _):
            proxy.rewrite = lambda line: line.replace(*damage) if b'"odd"' in line else line
            cluster.create(NODES, node("odd"))
            cluster.create(NODES, node("plain"))
            await until(lambda: "plain" in mirror.objects)

    asyncio.run(story())


def test_requests_outlast_errors_and_a_rotated_token_but_not_a_refusal(cluster, proxy):
    async def story():
        async with connect(str(proxy.kubeconfig)) as api:
            answers = [429, 500]
            proxy.refuse = lambda *_: answers.pop() if answers else None
            proxy.rotate_token()
            await api.post(NODES, node("a"))
            assert proxy.faults == {401: 1, 429: 1, 500: 1}

            proxy.requests.clear()
            with pytest.raises(ApiError, match="already exists") as caught:
                await api.post(NODES, node("a"))
            assert (caught.value.status, len(proxy.requests)) == (409, 1)

    asyncio.run(story())


def test_in_a_pod_the_mounted_token_is_read_again_when_it_rotates(cluster, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    (tmp_path / "ca.crt").write_bytes(cluster.ca_file.read_bytes())
    (tmp_path / "namespace").write_text("batch")
    (tmp_path / "token").write_text("expired")

    async def story():
        async with connect() as api:
            (tmp_path / "token").write_text(cluster.token + "\n")
            assert (api.namespace, (await api.get(NODES, dict))["kind"]) == ("batch", "NodeList")

    asyncio.run(story())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "does not exist"),
        ("", "it is empty"),
        ("# To do\n", "it is empty"),
        ("a-token", "expected a mapping"),
        ("clusters: [", "not a usable kubeconfig"),
        ("{contexts: null, current-context: ''}", "it has no contexts"),
        ("contexts: [{name: b}, {name: a}]", "no current context.*one of: a, b"),
        ("{contexts: [{name: a}], current-context: gone}", "'gone' does not exist.*one of: a"),
    ],
)
def test_a_bad_kubeconfig_is_named_in_the_error_with_the_cause(tmp_path, text, cause):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)
    with pytest.raises(UserError, match=f"{path}.*{cause}"):
        asyncio.run(credentials.load_credentials(str(path)))


def test_several_kubeconfigs_lead_to_the_cluster_that_kubectl_would_use(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "unset").write_text("current-context: ''")
    for name in ("staging", "production"):
        (tmp_path / name).write_text(
            f"current-context: {name}\n"
            f"contexts: [{{name: {name}, context: {{cluster: {name}}}}}]\n"
            f"clusters: [{{name: {name}, cluster: {{server: 'https://{name}.invalid'}}}}]\n"
        )
    paths = ":".join(str(tmp_path / name) for name in ("missing", "empty", "unset", "staging", "production"))
    assert asyncio.run(credentials.load_credentials(paths)).server == "https://staging.invalid"


def test_a_proxys_page_takes_one_line_of_the_log():
    error = refusal(502, b"<html>\n\x1b[2JBad gateway\n</html>")
    assert str(error) == r"<html>\n\x1b[2JBad gateway\n</html> (502)"
