"""usage: scenarios.py NAME...  Run those against the gateway at STOMP_PORT."""
import os
import select
import signal
import socket
import ssl
import struct
import sys

import stomp
from clients import WAIT, Client, Raw, address, same, sh, until

ONE = {"ack": "client-individual"}
NAMED = {"activemq.subscriptionName": "a.b"}
APP = {"client-id": "app"}


def mapping():
    c, body, text = Client(), bytes(range(256)), " a:b\\c\nd\ré "
    c.do("subscribe", "/topic/map", "1")
    given = {"note": text, "mq-key": "k", "mq-tag": "t", "mq-unique": "u", "content-type": "x/y"}
    for _ in range(2):
        c.do("send", "/queue/map", body, headers={**given, "redelivered": "true"})
    sh("echo shell | mq-append -k $'\\xff' -H ack=forged -H h=v map")
    m = c.messages.get(timeout=WAIT)
    same((m.body, {name: m.headers[name] for name in given}), (body, given))
    assert "redelivered" not in m.headers
    same(sh("mq-tail -m 1 -F '{id} {key} {tag}' map"), [m.headers["message-id"], "k", "t"])
    m, = c.takes("shell")
    same([m.headers.get(name) for name in ("mq-key-hex", "h", "ack")], ["ff", "v", None])
    c.do("send", "/topic/map", "never", headers={"mq-delay": "1h"})
    c.do("send", "/topic/map", "late", AMQ_SCHEDULED_DELAY="50")
    c.takes("late")


def spellings():
    c = Client()
    c.do("subscribe", "/Topic/spelt", "1", ack=" Client", headers={"Durable": " Yes", "MQ-Tag": "t"})
    c.do("send", "/topic/spelt", "late", headers={"Mq-Delay": "1h", "mq-tag": "t"})
    c.do("send", "/topic/spelt", "untagged")
    own = {"Transaction": "7", "mq-own": "a", "MQ-OWN": "b"}
    c.do("send", "/topic/spelt", "x", headers={"MQ-Key": "k", "MQ-TAG": "t", **own})
    m, = c.takes("x")
    same([m.headers.get(name) for name in ("mq-key", "MQ-Key", *own)], ["k", None, *own.values()])
    c.ack(m, "nack", requeue="0")
    same(sh("mq-tail stomp-id.spelt.1.dead"), ["x"])


def fan_out():
    sh("echo old | mq-append fan")
    a, b = Client(), Client(stomp.Connection11)
    a.do("subscribe", "/topic/fan", "1", headers={"mq-tag": "x,y", "mq-key": "k"})
    b.do("subscribe", "/topic/fan", "1", ack="client", headers={"prefetch-count": 2})
    sh("echo 1 | mq-append -t x fan; echo 2 | mq-append -k k fan; echo 3 | mq-append -k k -t y fan")
    a.takes("3")
    b.do("ack", b.takes("1", "2")[1].headers["message-id"], "1")
    b.takes("3")


def overtaken():
    c = Client()
    sh("mq-topic create brief max-age=1ms")
    c.do("subscribe", "/topic/brief", "1", ack="client", headers={"prefetch-count": 1})
    sh("echo 1 | mq-append brief")
    first, = c.takes("1")
    sh("seq 2 4 | mq-append brief; mq-gc; echo 5 | mq-append brief")
    c.ack(first)
    same(c.takes("5")[0].headers.get("mq-missed"), "3")


def stored_filter():
    c, group = Client(), {"mq-group": "picky"}
    sh("echo 1 | mq-append -t a picked; echo 2 | mq-append -t b picked")
    c.do("subscribe", "/queue/picked", "1", headers={**group, "mq-tag": "b"})
    c.takes("2")
    c.do("unsubscribe", "1")
    c.refused("filter", "subscribe", "/queue/picked", "1", headers={**group, "mq-tag": "a"})
    c = Client()
    for tag in "ab":  # deleting a durable subscription deletes its filter
        c.do("subscribe", "/topic/picked", "1", durable="true", headers={"mq-tag": tag})
        c.do("unsubscribe", "1", durable="true")


def sharing():
    sh("seq 7 | mq-append jobs")
    a, b = Client(), Client()
    a.do("subscribe", "/queue/jobs", "1", ack="client", headers={"prefetch-count": 3})
    first = a.takes("1", "2", "3")
    b.do("subscribe", "/queue/jobs", "1", **ONE, headers={"activemq.prefetchSize": 2})
    second = b.takes("4", "5")
    same(sh("mq-work -g stomp -m 2 jobs -- xargs echo"), ["6", "7"])
    a.ack(first[1])
    b.ack(second[1])
    a.do("unsubscribe", "1")
    same(b.takes("3")[0].headers["redelivered"], "false")
    b.stomp.transport.disconnect_socket()
    a.do("subscribe", "/queue/jobs", "1")
    same([m.headers["mq-attempt"] for m in a.takes("3", "4")], ["2", "2"])
    a.do("unsubscribe", "1")
    same(sh("mq-tail -g stomp --peek jobs"), [])
    a.do("subscribe", "/queue/jobs", "2", headers={"mq-group": "other"})
    a.takes(*"1234567")


def retries():
    c = Client()
    c.do("subscribe", "/queue/bad", "1", **ONE)
    c.do("send", "/queue/bad", "twice")
    for attempt in ("1", "false"), ("2", "true"):
        m, = c.takes("twice")
        same((m.headers["mq-attempt"], m.headers["redelivered"]), attempt)
        c.ack(m, "nack")
    c.do("send", "/queue/bad", "once")
    c.ack(c.takes("once")[0], "nack", requeue="false")
    same(sh("mq-tail stomp.dead"), ["twice", "once"])


def backoff():
    c = Client()
    sh("seq 2 | mq-append later")
    c.do("subscribe", "/queue/later", "1", ack="client")
    c.ack(c.takes("1", "2")[1], "nack")
    c.do("send", "/queue/later", "3")
    c.takes("3")
    same(sh("mq-tail -g stomp --peek later"), ["1", "2", "3"])


def transactions():
    c = Client()
    sh("seq 2 | mq-append in; mq-topic create a; mq-topic create b max-message=4")
    c.do("subscribe", "/queue/in", "1", **ONE)
    first, second = c.takes("1", "2")

    def step(name, message, body):
        c.do("begin", name)
        for topic, text in ("a", name), ("b", body), ("a", "end"):
            c.do("send", "/queue/" + topic, text, transaction=name)
        c.ack(message, transaction=name)

    step("x", second, "no")
    step("y", first, "yes")
    same(sh("mq-tail a b"), [])
    c.do("abort", "x")
    c.do("commit", "y")
    step("z", second, "too long")
    c.refused("is aborted", "commit", "z")
    c = Client()
    c.do("subscribe", "/queue/in", "1", **ONE)
    step("w", c.takes("2")[0], "no")
    c.do("unsubscribe", "1")
    c.refused("no longer held", "commit", "w")
    same(sh("mq-tail a; mq-tail b; mq-txn list -j"), ["y", "end", "yes"])


def beats_and_renewal():
    c, watcher = Client(beats=(100, 0)), Client(beats=(0, 1000))
    c.do("send", "/queue/slow", "held")
    c.do("subscribe", "/queue/slow", "1", **ONE)
    m, = c.takes("held")
    watcher.do("subscribe", "/queue/slow", "1")
    for _ in range(2):  # together, longer than a lease
        Raw(b"accept-version:1.2\nheart-beat:100,100\n").is_refused(b"heart-beats have stopped")
    watcher.beats.get(timeout=WAIT)
    assert watcher.messages.empty() and c.messages.empty()
    c.ack(m)


def before_kill():
    c = Client(**APP)
    c.do("send", "/topic/news", "old")
    c.do("subscribe", "/topic/news", "1", **ONE, headers=NAMED)
    c.do("subscribe", "/topic/fresh", "2", durable="true")
    c.do("unsubscribe", "2")
    for body in "12":
        c.do("send", "/topic/news", body)
    c.ack(c.takes("1", "2")[0])
    c.do("begin", "t")
    c.do("send", "/topic/news", "uncommitted", transaction="t")
    os.kill(int(os.environ["STOMP_PID"]), signal.SIGKILL)


def after_kill():
    sh("echo 3 | mq-append news; echo away | mq-append fresh")
    c = Client(**APP)
    c.do("subscribe", "/topic/news", "9", headers=NAMED)
    same({c.messages.get(timeout=WAIT).body for _ in range(2)}, {b"2", b"3"})
    c.do("subscribe", "/topic/fresh", "2", durable="true")
    c.takes("away")
    c.do("unsubscribe", "9")
    assert {"stomp.app.a%2Eb", "stomp-id.fresh.2"} <= set(sh("mq-group list"))
    c.do("unsubscribe", "9", headers=NAMED)
    c.do("unsubscribe", "2", durable="true")
    same([word for word in sh("mq-group list") if "stomp" in word], [])


def framing():
    r = Raw(b"accept-version:1.0,1.1\n")
    r.send(b"SUBSCRIBE\nid:a\\cb\ndestination:/topic/f\nreceipt:s\n\n\0")
    r.hears(b"RECEIPT")
    for byte in b"\n\r\nSEND\ndestination:/topic/f\nh:1\r\nh:2\ncontent-length:2\n\n\0x\0":
        r.send(bytes([byte]))
    head, body = r.hears(b"MESSAGE", b"subscription:a\\cb", b"h:1\r")
    assert body == b"\0x" and b"h:2" not in head
    r.send(b"SEND\r\ndestination:/topic/f\r\nh:1\r\n\r\n\0")
    r.hears(b"MESSAGE", b"h:1", b"content-length:0")
    r.send(b"SEND\ndestination:/topic/f\nh:\\r\n\n\0")
    r.is_refused(b"undefined escape")
    r = Raw()
    r.send(b"".join(b"SEND\ndestination:/queue/p\n\n%d\0" % i for i in range(5000)) +
           b"DISCONNECT\nreceipt:bye\n\n\0")
    r.hears(b"RECEIPT", b"receipt-id:bye")
    same(sh("mq-tail p"), [str(i) for i in range(5000)])
    r, large = Raw(), b"SEND\ndestination:/queue/large\nreceipt:r\n\n%s\0" % (b"x" * 20000)
    r.send(large + large[:100])  # a batch does not wait for the rest of a frame
    r.hears(b"RECEIPT")
    r.send(large[100:] + large[:100])
    r.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    r.close()
    until(lambda: len(sh("mq-tail large")) == 2)


def bad_input():
    bystander = Client()
    for frame, why in (
        (b"CONNECT\n\n\0", b"1.1 or 1.2"),
        (b"CONNECT\naccept-version:1.2\nheart-beat:1\n\n\0", b"two numbers"),
        (b"SEND\ndestination:/queue/t\n\nx\0", b"CONNECT must come first"),
        (b"POST / HTTP/1.1\r\n\r\n", b"not one of"),
    ):
        r = Raw(None)
        r.send(frame)
        r.is_refused(why)
    send, subscribe = b"SEND\nreceipt:r\ndestination:/queue/t\n", b"SUBSCRIBE\nreceipt:r\nid:1\n"
    for frame, why in (
        (b"SEND\nbare\nreceipt:r\n\n\0", b"NAME:VALUE"),
        (b"SEND\nreceipt:r\n\n\0", b"needs the header destination"),
        (b"SEND\nreceipt:r\ndestination:t\n\n\0", b"/queue/NAME"),
        (b"SEND\nreceipt:r\ndestination:/queue/../t\n\n\0", b"a name cannot"),
        (send + b"h:\\t\n\n\0", b"undefined escape"),
        (send + b"h:\xff\n\n\0", b"UTF-8"),
        (send + b"\0", b"a NUL comes before"),
        (send + b"h:v\n" * 255, b"more than 256"),
        (send + b"h" * 65537, b"limit of 64"),
        (send + (b"h:" + b"v" * 60000 + b"\n") * 5, b"limit of 256"),
        (send + b"content-length:-1\n\n\0", b"not a number"),
        (send + b"content-length:1\n\nxx\0", b"no NUL follows"),
        (send + b"content-length:1025\n\n", b"limit of 1"),
        (send + b"\n" + b"x" * 1025, b"limit of 1"),
        (send + b"mq-delay:soon\n\n\0", b"mq-delay"),
        (send + b"transaction:t\n\n\0", b"has not begun"),
        (b"BEGIN\ntransaction:t\n\n\0" + (send + b"transaction:t\n\n" + b"x" * 1024 + b"\0"),
         b"transactions are larger"),
        (subscribe + b"destination:/queue/t\nselector:a=1\n\n\0", b"selectors"),
        (subscribe + b"destination:/queue/t\nmq-tag:a\n\n\0", b"mq-group"),
        (subscribe + b"destination:/queue/t\nack:maybe\n\n\0", b"ack must be"),
        (subscribe + b"destination:/topic/t\ndurable-subscription-name:a\n\n\0", b"client-id"),
        (b"SUBSCRIBE\nid:0\ndestination:/topic/t\n\n\0" + subscribe + b"\n\0", b"limit of 1 sub"),
        (subscribe + b"destination:/topic/t\ndurable:maybe\n\n\0", b"true or false"),
        (subscribe + b"destination:/queue/t\nBrowser: 1\n\n\0", b"not supported"),
        (subscribe + b"destination:/topic/t\nmq-tags:a\n\n\0", b"has no header"),
        (subscribe + b"destination:/topic/t.>\n\n\0", b"wildcards"),
        (subscribe + b"destination:/topic/#\n\n\0", b"wildcards"),
        (send + b"x-delay:5000\n\n\0", b"mq-delay"),
        (send + b"AMQ_SCHEDULED_CRON:0 * * * *\n\n\0", b"mq-delay"),
        (b"ACK\nreceipt:r\nid:7\n\n\0", b"names no message"),
        (b"BEGIN\nreceipt:r\ntransaction:t\n\nx\0", b"only SEND"),
        (b"STOMP\nreceipt:r\n\n\0", b"already connected"),
    ):
        r = Raw()
        r.send(frame)
        r.is_refused(why, b"receipt-id:r")
    sh("mq-topic create t max-message=2")
    r = Raw()
    r.send(b"".join(b"SEND\ndestination:/queue/t\nreceipt:%s\n\n%s\0" % (body, body)
                    for body in (b"1", b"long", b"3")))
    r.hears(b"RECEIPT", b"receipt-id:1")
    r.is_refused(b"max-message", b"receipt-id:long")
    bystander.do("send", "/queue/t", "ok")
    same(sh("mq-tail t"), ["1", "ok"])


def slow_subscriber():
    slow, quick = Raw(), Raw()
    slow.send(b"SUBSCRIBE\nid:1\ndestination:/queue/big\n\n\0")
    for r in slow, quick:
        r.send(b"SUBSCRIBE\nid:2\ndestination:/topic/big\nreceipt:s\n\n\0")
        r.hears(b"RECEIPT")
    sh("perl -e 'print q(x) x 65536, qq(\\n) for 1 .. 800' | mq-append big")
    for _ in range(800):
        quick.hears(b"MESSAGE")
    peak, = sh("awk '/VmHWM/ { print $2 }' /proc/$STOMP_PID/status")
    assert "MQ_SANITIZED" in os.environ or int(peak) < 30000, peak
    for _ in range(1600):
        slow.hears(b"MESSAGE")


def unfinished(topic):
    return len(sh(f"mq-tail -g stomp --peek {topic}"))


def auto_subscriber(topic):
    """It has read about 300 bytes of its messages, and left the rest in the socket."""
    r = Raw()
    r.send(b"SUBSCRIBE\nid:1\ndestination:/queue/%s\n\n\0" % topic.encode())
    assert r.socket.recv(300).startswith(b"MESSAGE")
    return r


def auto_drops():
    for topic, last in (("a", b""), ("b", b"DISCONNECT\n\n\0"), ("c", b"UNSUBSCRIBE\nid:1\n\n\0"),
                        ("shutdown", b"")):
        sh(f"seq 5000 | mq-append {topic}")
        r = auto_subscriber(topic)
        if topic == "shutdown":
            r.socket.shutdown(socket.SHUT_WR)
            select.select([], [], [], 0.01)  # the gateway sees the end before the reset
        if last:
            r.send(b"SEND\ndestination:/queue/seen\n\n%s\0%s" % (topic.encode(), last))
            until(lambda: topic in sh("mq-tail seen || true"))
        r.close()
        r = Raw()
        r.send(b"SUBSCRIBE\nid:1\ndestination:/queue/%s\n\n\0" % topic.encode())
        same(sorted(int(r.hears(b"MESSAGE")[1]) for _ in range(5000)), list(range(1, 5001)))
        r.close()
        until(lambda: unfinished(topic) == 0)


def auto_waits():
    """A client that keeps up has its messages acknowledged, but not one that has stalled."""
    sh("seq 5000 | mq-append stalled")
    stalled = auto_subscriber("stalled")
    c = Client()
    c.do("send", "/queue/read", "x")
    c.do("subscribe", "/queue/read", "1")
    c.takes("x")
    until(lambda: unfinished("read") == 0)
    same(unfinished("stalled"), 5000)
    stalled.close()


def bounded_memory():
    hog, frame = Raw(), b"SEND\ndestination:/queue/t\ntransaction:t\nreceipt:r\n\n%s\0"
    hog.send(b"BEGIN\ntransaction:t\n\n\0")
    for _ in range(160):
        hog.send(frame % (b"x" * 100000))
        if hog.file.peek(1).startswith(b"ERROR"):
            break
        hog.hears(b"RECEIPT")
    hog.is_refused(b"memory", b"receipt-id:r")
    hog = Raw()
    for i in range(128):
        hog.send(b"SUBSCRIBE\nid:%060000d\ndestination:/topic/t\nreceipt:r\n\n\0" % i)
        if hog.file.peek(1).startswith(b"ERROR"):
            break
        hog.hears(b"RECEIPT")
    hog.is_refused(b"memory", b"receipt-id:r")
    Client().do("send", "/queue/t", "ok")


def refused_in_pipeline():
    """Frames before a refused one take effect, and those after it do not."""
    sh("mq-topic create small max-message=2; seq 2 | mq-append work")
    r = Raw()
    r.send(b"SUBSCRIBE\nid:1\ndestination:/queue/work\nack:client-individual\n\n\0")
    acks = [b"ACK\nid:%s\n\n\0" % line[4:] for _ in range(2)
            for line in r.hears(b"MESSAGE")[0] if line.startswith(b"ack:")]
    send = b"SEND\ndestination:/queue/%s\nreceipt:%s\n\n%s\0"
    sends = [send % (topic, body, body) for topic, body in (
        (b"other", b"1"), (b"small", b"2"), (b"small", b"long"), (b"other", b"4"))]
    r.send(b"".join([sends[0], acks[0], *sends[1:], acks[1]]))
    r.hears(b"RECEIPT", b"receipt-id:1")
    r.hears(b"RECEIPT", b"receipt-id:2")
    r.is_refused(b"max-message", b"receipt-id:long")
    same(sh("mq-tail other small; mq-tail -g stomp --peek work"), ["1", "2", "2"])
    c = Client()
    c.do("subscribe", "/queue/work", "1")
    c.takes("2")


def across_groups():
    r, send = Raw(), b"SEND\ndestination:/queue/%s\nreceipt:%s\n\n%s\0"
    sends = (b"on-a", b"1"), (b"on-b", b"2"), (b"both", b"3"), (b"both", b"4"), (b"both", b"large")
    r.send(b"".join(send % (topic, body, body) for topic, body in sends))
    for _, body in sends[:-1]:
        r.hears(b"RECEIPT", b"receipt-id:" + body)
    r.is_refused(b"max-message", b"receipt-id:large")
    c = Client()
    c.do("subscribe", "/queue/on-a", "1", **ONE)
    c.do("begin", "x")
    c.ack(c.takes("1")[0], transaction="x")
    c.do("send", "/queue/on-b", "5", transaction="x")
    c.do("commit", "x")
    same(unfinished("on-a"), 0)
    c.do("begin", "y")
    for topic in "on-a", "on-b":
        c.do("send", "/queue/" + topic, "no", transaction="y")
    c.refused("is aborted", "commit", "y")
    same(sorted(sh("mq-tail on-a on-b both")), list("12345"))


def failed_flush():
    c = Client()
    c.do("send", "/queue/loose", "x")
    c.refused("Input/output error", "send", "/queue/safe", "x")


def killed_in_commit():
    r = Raw()
    r.send(b"BEGIN\ntransaction:t\n\n\0SEND\ndestination:/queue/a\ntransaction:t\n\nx\0"
           b"SEND\ndestination:/queue/safe\ntransaction:t\n\ny\0COMMIT\ntransaction:t\nreceipt:c\n\n\0")
    same(r.file.read(), b"")


def rights():
    ann = {"login": "ann", "passcode": os.environ["SECRET"]}
    for hello, why in (b"", b"needed"), (b"login:ann\npasscode:no\n", b"wrong user"):
        r = Raw(None)
        r.send(b"CONNECT\naccept-version:1.2\n" + hello + b"\n\0")
        r.is_refused(why)
    Client(**ann).refused("may not write", "send", "/queue/u", "x")
    Client(**ann).refused("may not read", "subscribe", "/topic/u", "1")
    Client(**ann).refused("may not read", "subscribe", "/queue/t", "1")
    Client(**ann).refused("may not read", "subscribe", "/topic/t", "1", durable="true")
    Client(**ann, **{"client-id": "bob"}).refused("may not read", "unsubscribe", "1", headers=NAMED)
    c = Client(**ann, **APP)
    c.do("subscribe", "/topic/t", "1", headers=NAMED)
    c.do("begin", "x")
    c.do("send", "/topic/t", "hi", transaction="x")
    c.do("commit", "x")
    c.takes("hi")
    c.do("unsubscribe", "1", headers=NAMED)
    c.do("begin", "y")
    c.refused("may not write", "send", "/queue/u", "x", transaction="y")
    same(sh("mq-tail '*'"), ["hi"])


def quota():
    sock = socket.socket(socket.AF_UNIX)
    sock.connect("stomp.sock")
    r = Raw(sock=sock)
    r.send(b"SEND\ndestination:/queue/t\nreceipt:1\n\n" + b"x" * 1000 + b"\0")
    assert not select.select([sock], [], [], 0.3)[0], "it was not slowed"


def under_tls():
    context = ssl.create_default_context(cafile="ca.pem")
    context.load_cert_chain("ann.pem", "ann.key")
    r = Raw(sock=context.wrap_socket(socket.create_connection(address()),
                                     server_hostname="127.0.0.1"))
    body = os.urandom(4 << 20)
    r.send(b"SUBSCRIBE\nid:1\ndestination:/topic/t\n\n\0SEND\ndestination:/topic/t\n"
           b"content-length:%d\n\n%s\0" % (len(body), body))
    assert r.hears(b"MESSAGE")[1] == body
    r.send(b"DISCONNECT\nreceipt:bye\n\n\0")
    r.hears(b"RECEIPT")
    same(r.file.read(), b"")


def stopping():
    r = Raw()
    r.send(b"SEND\ndestination:/queue/s\n\nx\0SUBSCRIBE\nid:1\ndestination:/queue/s\nack:client\n\n\0")
    r.hears(b"MESSAGE")
    os.kill(int(os.environ["STOMP_PID"]), signal.SIGTERM)
    r.is_refused(b"stopping")
    same(sh("mq-work -g stomp s -- printenv MQ_ATTEMPT"), ["1"])


for scenario in sys.argv[1:]:
    globals()[scenario]()
