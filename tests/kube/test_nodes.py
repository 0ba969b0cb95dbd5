"""What a node is taken to lend."""

import asyncio

import msgspec

from fairfill.kube.nodes import KUBELET_LAG_SECONDS, Nodes
from fairfill.kubeclient.objects import Node
from fairfill.model.resources import BATCH_CPU
from tests.support.kube_objects import node
from tests.support.paper_cluster import run_without_waiting


def test_a_rise_is_offered_once_the_kubelet_knows_of_it_and_a_fall_at_once():
    async def story():
        nodes = Nodes(lambda *_: None)
        minding = asyncio.create_task(nodes.mind_agents())

        async def offered(shown, seconds=0):
            nodes.take(msgspec.convert(node("n", extra={BATCH_CPU: str(shown)}), Node))
            await asyncio.sleep(seconds)
            return nodes.specs["n"].capacity.get(BATCH_CPU, 0)

        assert await offered(100) == 100
        assert await offered(500, KUBELET_LAG_SECONDS - 1) == 100
        assert await offered(300) == 100
        assert await offered(900, 2.5) == 300, "a later rise neither delays nor hurries an earlier one"
        assert await offered(900, KUBELET_LAG_SECONDS + 1) == 900
        assert await offered(0) == 0
        assert await offered(200) == 0
        assert await offered(0, 2 * KUBELET_LAG_SECONDS) == 0
        minding.cancel()

    run_without_waiting(story())
