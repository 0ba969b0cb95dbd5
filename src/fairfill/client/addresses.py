"""Whether a connection leaves the machine, which decides if a token may travel on it in the clear."""

import ipaddress

NOT_IN_THE_CLEAR = (
    "a token is not sent to another machine in the clear; use https://, or a tunnel to localhost"
)


def parse_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    address = parse_address(host)
    return address is not None and (getattr(address, "ipv4_mapped", None) or address).is_loopback


def stays_on_machine(own_address: str, peer_address: str) -> bool:
    """The kernel gives both ends the same address when a machine calls itself on any of its own."""
    return peer_address == own_address or is_loopback(peer_address)
