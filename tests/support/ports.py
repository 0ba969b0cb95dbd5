import socket

_held = []


def free_port():
    """A loopback port that stays ours until the process ends, and refuses connections until a server listens.

    While a socket is bound to it, the kernel gives it to no outgoing connection and to nobody who asks for
    any port. A server that names it can still listen there, since they all set SO_REUSEADDR.
    """
    _held.append(holder := reusable(socket.socket(), 0))
    return holder.getsockname()[1]


def reusable(unbound, port):
    unbound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    unbound.bind(("127.0.0.1", port))
    return unbound
