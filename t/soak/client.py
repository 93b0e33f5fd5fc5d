#!/usr/bin/env python3
"""A client of a gateway, in the place of mq-append or of a worker.

produce    stores each line of its input, and then prints the id, or "-" if the
           protocol has none
consume    takes messages for a group, and reports each attempt as the worker does
subscribe  starts the MQTT session that consume will resume

It exits 69 if the gateway drops or refuses it.
"""

import argparse
import http.client
import json
import os
import socket
import struct
import sys
import time
from collections.abc import Iterator
from urllib.parse import urlencode

TOPIC = "events"
ATTEMPTS = 4  # as the ledger expects
CONNECT_SECONDS = 100
UNAVAILABLE = 69


def connect(path: str) -> socket.socket:
    deadline = time.monotonic() + CONNECT_SECONDS
    while True:
        stream = socket.socket(socket.AF_UNIX)
        try:
            stream.connect(path)
            return stream
        except (FileNotFoundError, ConnectionRefusedError):
            stream.close()
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def batches() -> Iterator[list[str]]:
    """The whole lines that each read of the input brings."""
    rest = ""
    while text := os.read(0, 1 << 14).decode():
        *lines, rest = (rest + text).split("\n")
        yield lines


def report(group: str, attempt: int, succeeded: bool, body: str) -> bool:
    with open("reports", "ab", buffering=0) as reports:
        reports.write(f"{group} {attempt} {'ok' if succeeded else 'retry'} {body}\n".encode())
    return succeeded


def work(group: str, attempt: int, body: str) -> bool:
    fate = body.split(" ")[2]
    return report(group, attempt, fate == "sound" or (fate == "flaky" and attempt > 1), body)


class Http:
    def __init__(self, path: str, group: str) -> None:
        self.group = group
        self.connection = http.client.HTTPConnection("localhost")
        self.connection.sock = connect(path)
        self.connection.auto_open = 0

    def post(self, route: str, body: str, *statuses: int, **query: object) -> str:
        self.connection.request("POST", f"{route}?{urlencode(query)}", body)
        reply = self.connection.getresponse()
        text = reply.read().decode()
        if reply.status not in statuses:
            raise ConnectionError(f"{reply.status} {text.strip()}")
        return text

    def store(self, lines: list[str]) -> Iterator[str]:
        for line in lines:
            number, key, _ = line.split(" ", 2)
            reply = self.post(f"/topics/{TOPIC}/messages", line, 201, key=key, unique=number)
            yield json.loads(reply)["id"]

    def consume(self) -> None:
        terms = {"topic": TOPIC, "max": 50, "wait": "1s", "lease": "2s", "attempts": ATTEMPTS}
        while True:
            done: dict[bool, str] = {True: "", False: ""}
            for line in self.post(f"/groups/{self.group}/lease", "", 200, **terms).splitlines():
                job = json.loads(line)
                done[work(self.group, job["attempt"], job["body"])] += job["receipt"] + "\n"
            if done[True]:
                self.post("/receipts/ack", done[True], 200, 409)
            if done[False]:
                self.post("/receipts/nack", done[False], 200, 409, delay="20ms")


class Stomp:
    def __init__(self, path: str, group: str) -> None:
        self.group, self.stream, self.unread = group, connect(path), b""
        self.send("STOMP", {"accept-version": "1.2"})
        self.receive("CONNECTED")

    def send(self, command: str, headers: dict[str, str], body: str = "") -> None:
        head = "".join(f"{name}:{value}\n" for name, value in headers.items())
        self.stream.sendall(f"{command}\n{head}\n{body}\0".encode())

    def receive(self, expected: str) -> tuple[dict[str, str], str]:
        while b"\0" not in self.unread:
            if not (more := self.stream.recv(1 << 16)):
                raise ConnectionError("the gateway has gone")
            self.unread += more
        frame, self.unread = self.unread.split(b"\0", 1)
        head, body = frame.decode().lstrip("\n").split("\n\n", 1)
        command, *lines = head.split("\n")
        if command != expected:
            raise ConnectionError(" ".join([command, *lines]))
        return dict(line.split(":", 1) for line in lines), body

    def store(self, lines: list[str]) -> Iterator[str]:
        for place, line in enumerate(lines):
            number, key, _ = line.split(" ", 2)
            headers = {"destination": f"/queue/{TOPIC}", "mq-key": key, "mq-unique": number}
            self.send("SEND", headers | {"receipt": str(place)}, line)
        for place in range(len(lines)):
            assert self.receive("RECEIPT")[0]["receipt-id"] == str(place)
            yield "-"

    def consume(self) -> None:
        headers = {"id": "1", "destination": f"/queue/{TOPIC}", "mq-group": self.group}
        self.send("SUBSCRIBE", headers | {"ack": "client-individual"})
        while True:
            headers, body = self.receive("MESSAGE")
            succeeded = work(self.group, int(headers["mq-attempt"]), body)
            self.send("ACK" if succeeded else "NACK", {"id": headers["ack"]})


class Mqtt:
    """Version 3.1.1, at QoS 1.  A consumer has a persistent session."""

    CONNECT, CONNACK, PUBLISH, PUBACK, SUBSCRIBE, SUBACK = 1, 2, 3, 4, 8, 9

    def __init__(self, path: str, group: str) -> None:
        self.group, self.stream = group, connect(path)
        self.input = self.stream.makefile("rb")
        flags = bytes([4, 0 if group else 2, 0, 0])
        self.send(self.CONNECT, 0, self.text("MQTT") + flags + self.text(group))
        self.resumed, refusal = self.receive(self.CONNACK)
        if refusal:
            raise ConnectionError(f"refused with {refusal}")

    @staticmethod
    def text(text: str) -> bytes:
        return struct.pack(">H", len(text)) + text.encode()

    def send(self, kind: int, flags: int, rest: bytes) -> None:
        head, size = bytearray([kind << 4 | flags]), len(rest)
        while size > 127:
            head.append(size & 127 | 128)
            size >>= 7
        self.stream.sendall(head + bytes([size]) + rest)

    def read(self, size: int) -> bytes:
        if len(data := self.input.read(size)) < size:
            raise ConnectionError("the gateway has gone")
        return data

    def receive(self, expected: int) -> bytes:
        assert self.read(1)[0] >> 4 == expected
        size = shift = 0
        while (byte := self.read(1)[0]) > 127:
            size, shift = size | (byte & 127) << shift, shift + 7
        return self.read(size | byte << shift)

    def store(self, lines: list[str]) -> Iterator[str]:
        ids = [struct.pack(">H", 1 + place) for place in range(len(lines))]
        for its_id, line in zip(ids, lines):
            self.send(self.PUBLISH, 2, self.text(line.split(" ")[1]) + its_id + line.encode())
        for its_id in ids:
            assert self.receive(self.PUBACK) == its_id
            yield "-"

    def subscribe(self) -> None:
        self.send(self.SUBSCRIBE, 2, b"\0\1" + self.text(f"{TOPIC}/#") + b"\1")
        assert self.receive(self.SUBACK) == b"\0\1\1"

    def consume(self) -> None:
        assert self.resumed, "the session is lost"
        while True:
            packet = self.receive(self.PUBLISH)
            start = 2 + int.from_bytes(packet[:2], "big")
            report(self.group, 1, True, packet[start + 2 :].decode())
            self.send(self.PUBACK, 0, packet[start : start + 2])


def run(action: str, protocol: str, path: str, group: str) -> None:
    if action == "subscribe":
        return Mqtt(path, group).subscribe()
    kinds: dict[str, type[Http | Stomp | Mqtt]] = {"http": Http, "stomp": Stomp, "mqtt": Mqtt}
    client = kinds[protocol](path, group)
    if action == "consume":
        return client.consume()
    for lines in batches():
        for its_id in client.store(lines):
            print(its_id, flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["produce", "consume", "subscribe"])
    parser.add_argument("gateway", help="its name, which starts with its protocol")
    parser.add_argument("group", nargs="?", default="")
    parser.add_argument("--timeout", help="ignored; the stage gives it to every command")
    options = parser.parse_args()
    try:
        protocol = options.gateway.partition("-")[0]
        run(options.action, protocol, f"{options.gateway}.socket", options.group)
    except (ConnectionError, http.client.HTTPException) as error:
        print(error, file=sys.stderr)
        return UNAVAILABLE
    return 0


sys.exit(main())
