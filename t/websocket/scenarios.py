"""usage: scenarios.py NAME...  Run those against the gateway at PORT, over TLS if CA is set."""
import http.server
import os
import queue
import socket
import ssl
import sys
import threading
from pathlib import Path

import wsproto
from wsproto import events

TESTS = Path(__file__).parent.parent
sys.path += [str(TESTS / "stomp"), str(TESTS / "console")]

from clients import WAIT, same, sh  # noqa: E402

PORT = int(os.environ["PORT"])
CONNECT = "CONNECT\naccept-version:1.2\n\n\0"
UPGRADE = ("GET /ws HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: WebSocket\r\n"
           "Connection: keep-alive, Upgrade\r\nSec-WebSocket-Version: 13\r\n"
           "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n")


def connect():
    sock = socket.create_connection(("127.0.0.1", PORT), WAIT)
    if "CA" not in os.environ:
        return sock
    context = ssl.create_default_context(cafile=os.environ["CA"])
    return context.wrap_socket(sock, server_hostname="127.0.0.1")


class Client:
    def __init__(self, host="127.0.0.1", hello=CONNECT):
        self.socket = connect()
        self.ws = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
        self.send(events.Request(host, "/", subprotocols=["v10.stomp", "v11.stomp", "v12.stomp"]))
        same(self.event().subprotocol, "v12.stomp")
        if hello:
            self.say(hello)
            self.hears("CONNECTED")

    def send(self, event):
        self.socket.sendall(self.ws.send(event))

    def say(self, data):
        self.send(events.Message(data))

    def event(self):
        while (event := next(self.ws.events(), None)) is None:
            self.ws.receive_data(self.socket.recv(1 << 16) or None)
        return event

    def message(self):
        parts = [self.event()]
        while not parts[-1].message_finished:
            parts.append(self.event())
        data = [part.data for part in parts]
        return "".join(data) if isinstance(data[0], str) else b"".join(data)

    def hears(self, start, end="\0"):
        """The next message is text, and one whole frame."""
        text = self.message()
        assert text.startswith(start) and text.endswith(end) and text.count("\0") == 1, text[:500]
        return text

    def is_closed(self, code):
        same(self.event().code, code)
        same(self.socket.recv(1), b"")
        self.socket.close()


def stomp_messages():
    c = Client(hello="CONNECT\naccept-version:1.2\nheart-beat:0,100\n\n\0")
    same(c.message(), "\n")
    c.send(events.CloseConnection(1000))
    while isinstance(event := c.event(), events.Message):
        pass
    same(event.code, 1000)
    c = Client()
    c.say("SUBSCRIBE\nid:1\ndestination:/topic/t\nreceipt:s\n\n\0")
    c.hears("RECEIPT")
    c.say("SEND\ndestination:/topic/t\n\né\0SEND\ndestination:/topic/t\n\n2\0")
    c.hears("MESSAGE", "\n\né\0")
    c.hears("MESSAGE", "\n\n2\0")
    c.say(b"SEND\ndestination:/topic/t\ncontent-length:2\n\n\0\xff\0")
    assert c.message().endswith(b"\n\n\0\xff\0")
    c.say("DISCONNECT\nreceipt:bye\n\n\0")
    c.hears("RECEIPT")
    c.is_closed(1000)


def stomp_fragments():
    c = Client()
    for letter in "SEND\ndestination:/queue/f\nreceipt:1\n\nx\0":
        c.send(events.TextMessage(letter, message_finished=letter in "\n\0"))
        c.send(events.Ping(letter.encode()))
        if letter != "\0":
            same(c.event().payload, letter.encode())
    same({type(c.event()) for _ in range(2)}, {events.Pong, events.TextMessage})
    same(sh("mq-tail f"), ["x"])
    c.say("NONSENSE\n\n\0")
    c.hears("ERROR")
    c.is_closed(1000)


def stomp_bulk():
    c, body = Client(), os.urandom(4 << 20)
    c.say(b"SEND\ndestination:/queue/b\ncontent-length:%d\n\n%s\0" % (len(body), body))
    c.socket.sendall(b"".join(
        c.ws.send(events.Message(f"SEND\ndestination:/queue/b\n\n{i}\0")) for i in range(5000)))
    c.say("SUBSCRIBE\nid:1\ndestination:/queue/b\n\n\0")
    assert c.message().endswith(b"\n\n" + body + b"\0")
    for i in range(5000):
        c.hears("MESSAGE", f"\n\n{i}\0")
    c.say("DISCONNECT\nreceipt:bye\n\n\0")
    c.hears("RECEIPT")
    same(sh("mq-tail -g stomp --peek -F '{id} ' b"), [])


def stomp_drops():
    sh("seq 5000 | mq-append d")
    c = Client()
    c.say("SUBSCRIBE\nid:1\ndestination:/queue/d\n\n\0")
    c.socket.recv(300)
    c.socket.close()
    c = Client()
    c.say("SUBSCRIBE\nid:1\ndestination:/queue/d\n\n\0")
    c.hears("MESSAGE")
    c.send(events.CloseConnection(1001))
    while isinstance(event := c.event(), events.Message):  # a browser discards these
        pass
    same(event.code, 1001)
    c.socket.close()
    c = Client()
    c.say("SUBSCRIBE\nid:1\ndestination:/queue/d\n\n\0")
    same(len({c.hears("MESSAGE").split("\n\n")[1] for _ in range(5000)}), 5000)


def reply_to(request):
    with connect() as sock:
        sock.sendall(request.encode())
        sock.shutdown(socket.SHUT_WR)
        return sock.makefile("rb").read().decode(errors="replace")


def answers(status, text, request):
    reply = reply_to(request)
    assert reply.startswith(f"HTTP/1.1 {status} ") and text in reply, reply


def adding(*headers):
    return UPGRADE[:-2] + "".join(f"{header}\r\n" for header in headers) + "\r\n"


def bad_handshakes():
    answers(101, "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n", UPGRADE)
    answers(101, "Protocol: v11.stomp\r\n", adding("Sec-WebSocket-Protocol: x, v11.stomp"))
    answers(426, "only to open a WebSocket", "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
    answers(426, "Sec-WebSocket-Version: 13", UPGRADE.replace("13", "8"))
    answers(400, "not a GET", UPGRADE.replace("1.1\r", "1.0\r"))
    answers(400, "Host is missing", UPGRADE.replace("Host", "Guest"))
    answers(400, "16 bytes", UPGRADE.replace("dGhl", ""))
    answers(400, "is repeated", adding("Host: localhost"))
    answers(400, "NAME: VALUE", adding(" folded: line"))
    answers(400, "control character", adding("A: \0"))
    answers(400, "must offer v12.stomp", adding("Sec-WebSocket-Protocol: mqtt"))
    answers(431, "16K", adding("Cookie: " + "x" * 20000))


def bad_frames():
    mask = bytes(4)
    for frame in (
        b"\x81\x01x",  # not masked
        b"\xc1\x81" + mask + b"x",  # a reserved bit
        b"\x83\x80" + mask,  # a reserved opcode
        b"\x80\x81" + mask + b"x",  # it continues nothing
        b"\x01\x80" + mask + b"\x81\x80" + mask,  # a message within another
        b"\x09\x80" + mask,  # a fragment of a ping
        b"\x89\xfe\x00\x7e" + mask + bytes(126),  # too long a ping
    ):
        c = Client()
        c.socket.sendall(frame)
        while isinstance(event := c.event(), events.Message):
            pass
        same(event.code, 1002)
    c = Client()
    c.socket.sendall(b"\x81\x81" + mask + b"\xff")
    assert "UTF-8" in c.hears("ERROR")
    c.is_closed(1007)


def unread_pongs():
    """The gateway stops reading pings, and does not keep their pongs."""
    c, pings = Client(), (b"\x89\xfd" + bytes(4 + 125)) * 1000
    c.socket.settimeout(0.5)
    try:
        for _ in range(500):
            c.socket.sendall(pings)
    except TimeoutError:
        return
    assert False, "it took 65 MB of pings"


def origins():
    for allowed in "http://127.0.0.1", "https://APP.example":
        answers(101, "", adding(f"Origin: {allowed}"))
    for other in "http://127.0.0.1:1", "http://app.example", "https://app.example.org", "null":
        answers(403, "--origin", adding(f"Origin: {other}"))
    answers(403, "--origin", adding("Origin: http://127.0.0.1", "Sec-Fetch-Site: cross-site"))
    answers(101, "", UPGRADE.replace("127.0.0.1", "mq.example:80"))
    answers(403, "--host", adding("Origin: http://rebound.example").replace("127.0.0.1", "rebound.example"))


def unknown_host():
    Client()
    Client("rebound.example", f"CONNECT\naccept-version:1.2\nlogin:ann\npasscode:{os.environ['SECRET']}\n\n\0")
    for login, why in ("", "--host"), ("passcode:\n", "--host"), ("login:guest\npasscode:x\n", "wrong"):
        c = Client("rebound.example", None)
        c.say(f"CONNECT\naccept-version:1.2\n{login}\n\0")
        assert why in c.hears("ERROR")


class EmptyPage(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def chromium():
    import browser

    script = r"""const [port, done] = arguments;
        const ws = new WebSocket(`ws://127.0.0.1:${port}/ws`, ["v12.stomp"]);
        ws.onerror = () => done("refused");
        ws.onopen = () => ws.send("CONNECT\naccept-version:1.2\n\n\0" +
            "SUBSCRIBE\nid:1\ndestination:/topic/t\n\n\0SEND\ndestination:/topic/t\n\nhé\0");
        ws.onmessage = ({data}) => data.startsWith("MESSAGE") && ws.close(1000, data.slice(-3, -1));
        ws.onclose = e => done(`${e.wasClean} ${e.code}`);"""
    driver = browser.start(os.path.abspath("profile"))
    try:
        for port, wanted in (int(os.environ["PAGE_PORT"]), "true 1000"), (0, "refused"):
            pages = http.server.ThreadingHTTPServer(("127.0.0.1", port), EmptyPage)
            threading.Thread(target=pages.serve_forever, daemon=True).start()
            driver.get(f"http://127.0.0.1:{pages.server_port}/")
            same(driver.execute_async_script(script, PORT), wanted)
    finally:
        driver.quit()
    same(sh("mq-tail t"), ["hé"])


def paho():
    from paho.mqtt import client as mqtt

    for version in mqtt.MQTTv311, mqtt.MQTTv5:
        inbox, bodies = queue.Queue(), [b"small", os.urandom(100000)]
        c = mqtt.Client(protocol=version, transport="websockets")
        if "CA" in os.environ:
            c.tls_set(os.environ["CA"])
        c.on_subscribe = c.on_disconnect = lambda *_: inbox.put(None)
        c.on_message = lambda _, __, message: inbox.put(message.payload)
        c.connect("127.0.0.1", PORT)
        c.loop_start()
        c.subscribe(f"t/{version}", 1)
        inbox.get(timeout=WAIT)
        for body in bodies:
            c.publish(f"t/{version}", body, 2)
        same([inbox.get(timeout=WAIT) for _ in bodies], bodies)
        c.disconnect()
        inbox.get(timeout=WAIT)


for scenario in sys.argv[1:]:
    globals()[scenario]()
