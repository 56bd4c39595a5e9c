"""A guard for the peers that would reach beyond this machine if they could."""

import socket


def require_only_loopback(who: str) -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError(f"{who} is started only in a network namespace of its own")
