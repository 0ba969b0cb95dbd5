"""Rates that iperf3 sees between namespaces, for flows that try to send 80 Mbit/s."""

import pytest
from msgspec.structs import replace

from fairfill.agent.network import probe
from fairfill.colocation.policy import NetworkPolicy
from fairfill.model.colocation import ControlState
from tests.support.guest_network import BRIDGED, ONLINE, PEER_V6, ROUTED, Network, NodeAgent
from tests.support.kube_objects import eventually
from tests.support.needs import needs_programs, needs_root

pytestmark = [needs_root, needs_programs("ip", "tc", "nft", "iperf3")]

POLICY = NetworkPolicy(online_watermark=80, offline_low=10, offline_high=40)
BANDWIDTH, LOW, HIGH = "50", 5, 20
PODS = [ONLINE, BRIDGED, ROUTED]


@pytest.fixture
def network():
    with Network() as network:
        network.wire()
        yield network


@pytest.fixture
def agent(network):
    return NodeAgent(network)


def held_to(megabits, *flows):
    def check():
        rates = [flow.megabits() for flow in flows]
        assert any(rates)
        assert sum(rates) == pytest.approx(megabits, rel=0.2)
        return True

    eventually(check)


def runs_free(flow):
    eventually(lambda: flow.megabits() > 2 * HIGH)


def enforce(agent, pods=PODS):
    agent.want(POLICY, BANDWIDTH, pods)
    eventually(lambda: agent.control.status.state is ControlState.ENFORCED)


@pytest.mark.both_kernels
@pytest.mark.parametrize("way", [(), ("--reverse",)], ids=["egress", "ingress"])
def test_offline_pods_share_the_high_rate_and_the_low_one_while_online_traffic_is_heavy(network, agent, way):
    enforce(agent)
    offline = network.flow("bridged", *way), network.flow("routed", *way)
    held_to(HIGH, *offline)

    online = network.flow("online", *way)
    held_to(LOW, *offline)

    runs_free(online)
    online.stop()
    held_to(HIGH, *offline)


def test_ipv6_is_shaped_too(network, agent):
    enforce(agent)
    held_to(HIGH, network.flow("routed", to=PEER_V6))


@pytest.mark.both_kernels
def test_limits_outlive_a_crash_and_a_reset_removes_only_what_was_added(network, agent):
    network.node("tc qdisc add dev uplink root handle 7: pfifo")
    network.node("tc qdisc add dev to-routed clsact")
    before = network.settings()
    enforce(agent)
    assert "qdisc pfifo 7: dev uplink" in network.node("tc qdisc show")
    assert network.settings() != before

    eventually(lambda: network.node("tc qdisc show").count(f"rate {HIGH}Mbit") == 2)
    agent.crash()
    held_to(HIGH, network.flow("bridged"))

    NodeAgent(network).reset()
    assert network.settings() == before


def test_the_next_agent_frees_a_pod_that_is_online_now_and_switching_off_frees_all(network, agent):
    before = network.settings()
    enforce(agent)
    agent.crash()

    successor = NodeAgent(network)
    enforce(successor, [replace(BRIDGED, offline=False), ROUTED])
    runs_free(network.flow("bridged"))
    assert "fairfill-out" in network.node("tc filter show dev to-routed ingress")

    successor.want(None, BANDWIDTH, PODS)
    eventually(lambda: network.settings() == before)
    assert successor.control.status.state is ControlState.OFF


def test_deleted_devices_and_filters_are_put_back(network, agent):
    enforce(agent)
    network.node("ip link delete fairfill-out")
    network.node("tc qdisc delete dev to-routed clsact")
    for veth in ("to-bridged", "to-routed"):
        eventually(lambda veth=veth: "fairfill-out" in network.node(f"tc filter show dev {veth} ingress"))
    held_to(HIGH, network.flow("bridged"))


def test_a_foreign_ingress_qdisc_is_reported_and_left_alone(network, agent):
    network.node("tc qdisc add dev to-routed ingress")
    agent.want(POLICY, BANDWIDTH, PODS)
    assert agent.control.status.state is ControlState.FAILED
    assert "batch/routed has someone else's ingress qdisc on to-routed" in agent.control.status.detail
    assert "fairfill-out" in network.node("tc filter show dev to-bridged ingress")

    agent.reset()
    assert "qdisc ingress" in network.node("tc qdisc show dev to-routed")


def test_a_filter_that_takes_the_packets_first_is_noticed_and_survives_a_reset(network, agent):
    enforce(agent)
    network.node("tc filter add dev to-routed ingress priority 1 u32 match u32 0 0 classid 1:1")
    network.flow("routed")
    eventually(lambda: "batch/routed has another filter" in agent.control.status.detail)
    assert agent.control.status.state is ControlState.FAILED

    agent.crash()
    agent.reset()
    filters = network.node("tc filter show dev to-routed ingress")
    assert "pref 1 " in filters
    assert "mirred" not in filters


@pytest.mark.parametrize("address", ["10.1.0.99", "198.51.100.7", "192.0.2.2", "10.1.0.1"])
def test_an_address_that_leads_to_no_pod_is_reported_and_shapes_nothing(network, agent, address):
    agent.want(POLICY, BANDWIDTH, [replace(ROUTED, addresses=(address,))])
    assert (agent.control.status.state, agent.control.status.detail) == (
        "failed",
        "no veth leads to batch/routed",
    )
    assert "clsact" not in network.node("tc qdisc show")


def test_pods_with_a_limit_of_their_own_or_on_the_hosts_network_are_counted_as_not_shaped(network, agent):
    enforce(agent, [replace(BRIDGED, own_bandwidth_limit=True), replace(ROUTED, addresses=())])
    assert "not shaped: 2" in agent.control.status.detail
    assert "clsact" not in network.node("tc qdisc show")


def test_a_missing_or_bad_bandwidth_changes_nothing_and_names_the_annotation(network, agent):
    before = network.settings()
    for bandwidth, state in [
        (None, "unsupported"),
        ("1G", "failed"),
        ("0", "failed"),
        ("9" * 5000, "failed"),
    ]:
        agent.want(POLICY, bandwidth, PODS)
        assert agent.control.status.state == state
        assert "volcano.sh/network-bandwidth-rate=1000" in agent.control.status.fix
    assert network.settings() == before


def test_rates_past_32_bits_are_read_back_whole(network, agent):
    agent.want(POLICY, "400000", PODS)
    assert agent.control.status.state is ControlState.ENFORCED
    eventually(lambda: network.node("tc qdisc show").count("rate 160Gbit") == 2)


@pytest.mark.both_kernels
def test_the_probe_finds_that_this_kernel_can_shape():
    assert probe().state is ControlState.ENFORCED
