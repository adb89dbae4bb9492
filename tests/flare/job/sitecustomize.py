"""Keeps every party on loopback."""

import sys


def refuse_other_hosts(event, arguments):
    if event in ("socket.bind", "socket.connect") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
        if host not in ("127.0.0.1", "::1", "localhost"):
            raise OSError(f"the test allows no {event} to '{host}'")


def replace_look_up():
    """A client would learn its own address by connecting a socket to an outside one."""
    from nvflare.private.fed import authenticator

    authenticator._get_client_ip = lambda: "127.0.0.1"


sys.addaudithook(refuse_other_hosts)
replace_look_up()
