"""load.py SCENARIO PORT PID: many clients of one mq-http, for load.bats."""

import http.client
import json
import os
import socket
import sys
import time
from contextlib import suppress

PORT, PID = int(sys.argv[2]), sys.argv[3]
MESSAGES = "/topics/t/messages"


def asks(method: str, target: str, body: bytes = b"") -> http.client.HTTPConnection:
    client = http.client.HTTPConnection("127.0.0.1", PORT, timeout=60)
    client.request(method, target, body)
    return client


def stalls(request: bytes) -> socket.socket:
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("127.0.0.1", PORT))
    with suppress(ConnectionError):
        client.sendall(request)
    return client


def eventually(method: str, target: str, body: bytes = b"") -> bytes:
    """The reply, once the gateway has memory for the request."""
    for _ in range(600):
        with suppress(ConnectionError):
            reply = asks(method, target, body).getresponse()
            if reply.status != 503:
                assert reply.status in (200, 201), reply.status
                return reply.read()
        time.sleep(0.05)
    raise AssertionError("always refused")


def waiting() -> None:
    count = 100
    polls = [asks("GET", f"{MESSAGES}?wait=5m&max=1") for _ in range(count)]
    leases = [asks("POST", "/groups/g/lease?topic=t&wait=5m") for _ in range(count)]
    streams = [asks("GET", f"{MESSAGES}?format=sse").getresponse() for _ in range(count)]
    threads = len(os.listdir(f"/proc/{PID}/task"))
    assert threads < 20, threads
    lines = "".join(f'{{"body":"{n}"}}\n' for n in range(count))
    eventually("POST", f"{MESSAGES}?format=jsonl", lines.encode())
    for poll in polls:
        assert json.load(poll.getresponse())["body"] == "0"
    leased = sorted(int(json.load(lease.getresponse())["body"]) for lease in leases)
    assert leased == list(range(count)), leased
    for stream in streams:
        events = (line for line in stream if line.startswith(b"data: "))
        for n in range(count):
            assert json.loads(next(events)[6:])["body"] == str(n)


def uploads() -> None:
    body = b"x" * (3 << 20)
    head = f"POST {MESSAGES} HTTP/1.1\r\nContent-Length: {len(body) + 1}\r\n\r\n"
    stalled = [stalls(head.encode() + body) for _ in range(40)]
    eventually("POST", MESSAGES, body * 2)
    del stalled


def downloads() -> None:
    targets = [MESSAGES, f"{MESSAGES}?format=sse", "/messages?key=k"]
    stalled = [stalls(f"GET {t} HTTP/1.1\r\n\r\n".encode()) for t in targets * 15]
    assert len(eventually("GET", MESSAGES).splitlines()) == 6
    del stalled


{"waiting": waiting, "uploads": uploads, "downloads": downloads}[sys.argv[1]]()
