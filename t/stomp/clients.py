"""Clients of mq-stomp for the scenarios: stomp.py, and a bare socket."""
import logging
import os
import queue
import socket
import subprocess
import time

import stomp

WAIT = 30
logging.getLogger("stomp.py").setLevel(logging.CRITICAL)


def address():
    return "127.0.0.1", int(os.environ["STOMP_PORT"])


def sh(command):
    """The words that a shell command prints."""
    return subprocess.run(["bash", "-eo", "pipefail", "-c", command], check=True,
                          stdout=subprocess.PIPE, text=True).stdout.split()


def same(found, wanted):
    assert found == wanted, f"{found!r:.500} is not {wanted!r:.500}"


def until(condition):
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)


class Client(stomp.ConnectionListener):
    def __init__(self, kind=stomp.Connection12, beats=(0, 0), **headers):
        self.messages, self.replies, self.beats = (queue.Queue() for _ in range(3))
        self.on_message = self.messages.put
        self.on_receipt = self.on_error = self.replies.put
        self.on_heartbeat = lambda: self.beats.put(None)
        self.stomp = kind([address()], auto_decode=False, heartbeats=beats)
        self.stomp.set_listener("", self)
        self.stomp.connect(wait=True, headers=headers)

    def ask(self, verb, *args, **headers):
        getattr(self.stomp, verb)(*args, receipt="r", **headers)
        reply = self.replies.get(timeout=WAIT)
        same(reply.headers.get("receipt-id"), "r")
        return reply

    def do(self, verb, *args, **headers):
        same(self.ask(verb, *args, **headers).headers.get("message"), None)

    def refused(self, why, verb, *args, **headers):
        message = self.ask(verb, *args, **headers).headers.get("message", "")
        assert why in message, message

    def takes(self, *bodies):
        frames = [self.messages.get(timeout=WAIT) for _ in bodies]
        same([f.body.decode() for f in frames], list(bodies))
        return frames

    def ack(self, frame, verb="ack", **headers):
        self.do(verb, frame.headers["ack"], **headers)


class Raw:
    def __init__(self, hello=b"accept-version:1.2\n", sock=None):
        self.socket = sock or socket.create_connection(address())
        self.socket.settimeout(WAIT)
        self.file = self.socket.makefile("rb")
        self.send = self.socket.sendall
        if hello is not None:
            self.send(b"CONNECT\n" + hello + b"\n\0")
            self.hears(b"CONNECTED")

    def hears(self, command, *lines):
        """The next frame is such, with those lines.  Returns its head and body."""
        while (first := self.file.readline()) == b"\n":
            pass
        head = []
        while (line := self.file.readline()) not in (b"\n", b""):
            head.append(line[:-1])
        assert first == command + b"\n" and set(lines) <= set(head), (first, head)
        size = dict(line.split(b":") for line in head if line.count(b":") == 1)
        body = self.file.read(int(size.get(b"content-length", 0)))
        same(self.file.read(1), b"\0")
        return head, body

    def is_refused(self, why, *lines):
        body = self.hears(b"ERROR", *lines)[1]
        assert why in body, body
        same(self.file.read(), b"")
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()
