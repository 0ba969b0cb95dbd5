"""Where the agent's token may go."""

import asyncio

import pytest

from fairfill.agent.reporter import Reporter
from fairfill.model.colocation import AgentReport, NodeStatus

REPORT = AgentReport(NodeStatus("n1", 0, {}, {}, {}, {}, {}, []), [])


async def report_to(address, token_file):
    """The reporter's status after one try, and the first bytes that a plain server there got."""
    received = asyncio.Queue()

    async def answer(reader, writer):
        received.put_nowait(await reader.read(65536))
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        await reader.read()
        writer.close()

    async with await asyncio.start_server(answer, address) as server, asyncio.timeout(60):
        reporter = Reporter(f"http://{address}:{server.sockets[0].getsockname()[1]}", token_file, None)
        running = asyncio.create_task(reporter.run(lambda: REPORT))
        while reporter.status.state == "off":
            await asyncio.sleep(0.01)
        running.cancel()
        return reporter.status, await received.get()


@pytest.fixture
def token_file(tmp_path, monkeypatch):
    # Now 127.0.0.2 is another machine, called from 127.0.0.1.
    monkeypatch.setattr("fairfill.client.addresses.is_loopback", lambda _: False)
    (tmp_path / "token").write_text("secret\n")
    return tmp_path / "token"


def test_nothing_goes_to_another_machine_in_the_clear_and_the_agent_says_why(token_file, caplog):
    status, received = asyncio.run(report_to("127.0.0.2", token_file))

    assert (status.state, received) == ("failed", b"")
    assert "in the clear; use https://" in status.detail
    assert status.detail in caplog.text


def test_a_scheduler_on_the_same_machine_needs_no_tls(token_file):
    status, received = asyncio.run(report_to("127.0.0.1", token_file))

    assert status.state == "enforced"
    assert b"Bearer secret\r\n" in received
