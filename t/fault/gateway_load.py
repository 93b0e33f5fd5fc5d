"""usage: gateway_load.py NAME PORT  Give a gateway one kind of load, of 200 messages."""

import socket
import sys
from pathlib import Path

TESTS = Path(__file__).parent.parent
sys.path += [str(TESTS / "mqtt"), str(TESTS / "stomp")]

import clients as stomp  # noqa: E402
import raw as mqtt  # noqa: E402
from stock import V5  # noqa: E402

COUNT = 200
PORT = int(sys.argv[2])
IDS = range(1, COUNT + 1)


def mqtt_client(name: str = "c", **options: object) -> mqtt.Raw:
    return mqtt.Raw(PORT, V5).connect(name, **options)


def stomp_client() -> stomp.Raw:
    return stomp.Raw(sock=socket.create_connection(("127.0.0.1", PORT)))


def mqtt_pipelined() -> None:
    """To two topics in turn, at QoS 1 and 2."""
    c = mqtt_client(lasting=True)
    c.send(*(c.publish_packet("ab"[i % 2], b"x", 1 + i % 2, i) for i in IDS))
    for i in IDS:
        assert c.read().identifier == i


def mqtt_concurrent() -> None:
    """One message from each client, at QoS 0 and 1 in turn."""
    clients = [mqtt_client(str(i)) for i in IDS]
    for i, c in enumerate(clients):
        c.send(c.publish_packet("a", b"x", i % 2))
    for i, c in enumerate(clients):
        assert c.ping() == [mqtt.PUBACK] * (i % 2)


def mqtt_unacknowledged() -> None:
    """One at a time, and retained."""
    c = mqtt_client()
    packet = c.publish_packet("a", b"x")
    for _ in IDS:
        c.send(bytes([packet[0] | 1]), packet[1:])
        c.ping()


def mqtt_unflushable() -> None:
    c = mqtt_client()
    c.send(c.publish_packet("a", b"x", 1), c.publish_packet("b", b"x"))
    assert (last := c.read()).kind == mqtt.DISCONNECT, last


def stomp_pipelined() -> None:
    """SENDs to two topics in turn, and then ACKs, each with a receipt."""
    c = stomp_client()
    send = b"SEND\ndestination:/queue/%c\nreceipt:%d\n\nx\0"
    c.send(b"".join(send % (b"ab"[i % 2], i) for i in IDS))
    for i in IDS:
        c.hears(b"RECEIPT", b"receipt-id:%d" % i)
    c.send(b"SUBSCRIBE\nid:1\ndestination:/queue/a\nack:client-individual\n\n\0")
    heads = [c.hears(b"MESSAGE")[0] for _ in range(COUNT // 2)]
    jobs = [line[4:] for head in heads for line in head if line.startswith(b"ack:")]
    c.send(b"".join(b"ACK\nid:%s\nreceipt:%s\n\n\0" % (job, job) for job in jobs))
    for job in jobs:
        c.hears(b"RECEIPT", b"receipt-id:" + job)


def stomp_unacknowledged() -> None:
    c = stomp_client()
    c.send(b"SUBSCRIBE\nid:1\ndestination:/topic/a\n\n\0")
    for _ in IDS:
        c.send(b"SEND\ndestination:/topic/a\n\nx\0")
        c.hears(b"MESSAGE")


def stomp_unflushable() -> None:
    c = stomp_client()
    c.send(b"SEND\ndestination:/queue/a\n\nx\0DISCONNECT\nreceipt:bye\n\n\0")
    c.is_refused(b"Input/output error", b"receipt-id:bye")


globals()[sys.argv[1]]()
