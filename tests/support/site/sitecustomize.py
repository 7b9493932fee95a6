"""Refuse the default ports of Redis and RabbitMQ, in the tests and every Python that they start.

A forgotten URL would otherwise reach, and perhaps flush, a developer's own server.
"""

import sys

DEFAULT_PORTS = {5671, 5672, 6379, 26379}


def refuse_default_ports(event, arguments):
    if event == "socket.connect":
        address = arguments[1]
        if isinstance(address, tuple) and address[1] in DEFAULT_PORTS:
            raise RuntimeError(f"A test fell back to the default address {address}. Give it a URL.")


sys.addaudithook(refuse_default_ports)
