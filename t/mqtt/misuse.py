"""Clients that ask too much of the gateway.  Each prints what it observed."""

import signal
import socket
import sys

from raw import DISCONNECT, PINGREQ, PUBACK, PUBLISH, Raw, packet
from stock import V3, V5

RETAIN = 0x01
NO_LOCAL = 0x04


def deaf(port: int, topic_filter: str, count: int) -> None:
    """Subscribe at each QoS and read nothing; on SIGUSR1, count what comes at 1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    clients = [Raw(port, V3).connect(f"deaf{qos}") for qos in range(3)]
    for qos, raw in enumerate(clients):
        raw.subscribe(topic_filter, qos)
    print("subscribed", flush=True)
    signal.sigwait([signal.SIGUSR1])
    size = 0
    for _ in range(count):
        delivery = clients[1].delivery()
        clients[1].acknowledge(PUBACK, delivery.identifier)
        size += len(delivery.payload)
    print(size, flush=True)


def hoards(port: int, times: int) -> None:
    """Have one retained message after another queued, and acknowledge none."""
    raw = Raw(port, V5).connect("hoarder", ReceiveMaximum=1)
    for _ in range(times):
        message = raw.publish_packet("hoard/x", bytes(3000), 1)
        raw.send(bytes([message[0] | RETAIN]), message[1:])
        print(raw.subscribe("hoard/x", 1))


def joins(port: int, name: str, topic_filter: str) -> None:
    """Subscribe in a stored session, and leave with nothing acknowledged."""
    Raw(port, V3).connect(name, lasting=True).subscribe(topic_filter)


def resumes(port: int, name: str) -> None:
    """Print what a stored session is sent, and neither subscribe nor acknowledge."""
    print("connecting", flush=True)
    raw = Raw(port, V3).connect(name, lasting=True)
    while True:
        print(raw.delivery().payload.decode(), flush=True)


def hurries(port: int, count: int) -> None:
    """Each says DISCONNECT behind a PUBLISH, and closes with a reply unread."""
    for n in range(count):
        raw = Raw(port, V3).connect(f"c{n}", will="wills")
        raw.send(packet(PINGREQ))
        raw.socket.recv(1, socket.MSG_PEEK)
        raw.send(
            raw.publish_packet("t", b"x", 1),
            raw.subscribe_packet("other"),
            raw.publish_packet("last", b"x"),
            packet(DISCONNECT),
        )
        raw.close()


def namesakes(port: int, *logins: str) -> None:
    """Users with one client id each publish, and want none of their own back."""
    clients = {}
    for login in logins:
        user, secret = login.split(":")
        clients[user] = Raw(port, V5).connect("same", login=(user, secret))
        clients[user].subscribe("farm/a", NO_LOCAL)
    for user, raw in clients.items():
        raw.send(raw.publish_packet("farm/a", user.encode()))
    for raw in clients.values():
        print(raw.delivery().payload.decode())


def oversized(port: int) -> None:
    """Announce a packet just past the stated maximum, and send none of it."""
    most = Raw(port, V5).connect("asker").told.MaximumPacketSize
    for version in V3, V5:
        raw = Raw(port, version).connect("large")
        raw.send(packet(PUBLISH, bytes(most))[:5])
        print(raw.ending())


if __name__ == "__main__":
    if sys.argv[1] == "deaf":
        deaf(int(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    elif sys.argv[1] == "hoards":
        hoards(int(sys.argv[2]), int(sys.argv[3]))
    elif sys.argv[1] == "hurries":
        hurries(int(sys.argv[2]), int(sys.argv[3]))
    elif sys.argv[1] == "joins":
        joins(int(sys.argv[2]), sys.argv[3], sys.argv[4])
    elif sys.argv[1] == "namesakes":
        namesakes(int(sys.argv[2]), *sys.argv[3:])
    elif sys.argv[1] == "resumes":
        resumes(int(sys.argv[2]), sys.argv[3])
    else:
        oversized(int(sys.argv[2]))
