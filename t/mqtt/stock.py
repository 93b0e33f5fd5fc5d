"""An unmodified paho-mqtt client, with calls that wait for their answers."""

import socket
import threading
import uuid
from collections.abc import Callable
from typing import Any, TypeAlias

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

LOOPBACK = "127.0.0.1"
PATIENCE_SECONDS = 30
V3, V5 = paho.MQTTv311, paho.MQTTv5
HOUR = 3600

Message: TypeAlias = paho.MQTTMessage


def properties(packet_type: int, **values: Any) -> Properties:
    result = Properties(packet_type)
    for name, value in values.items():
        setattr(result, name, value)
    return result


def number(code: Any) -> int:
    """A return code of 3.1.1, or a reason code of 5."""
    return int(getattr(code, "value", code))


class Client:
    transport = "tcp"

    def __init__(
        self,
        port: int,
        version: int,
        root: str,
        name: str,
        *,
        lasting: bool = False,
        clean: bool | None = None,
        will: dict[str, Any] | None = None,
        **wishes: Any,
    ) -> None:
        """Connect.  A lasting session is resumed, and kept afterwards."""
        self.version, self.root = version, root
        self.changed = threading.Condition()
        self.messages: list[Message] = []
        self.answers: dict[int, list[int]] = {}
        self.code: int | None = None
        self.is_closed = False
        clean = not lasting if clean is None else clean

        self.paho = paho.Client(
            client_id=name,
            clean_session=clean if version == V3 else None,
            protocol=version,
            transport=self.transport,
            reconnect_on_failure=False,
        )
        self.paho.on_connect = self.on_connect
        self.paho.on_disconnect = self.on_disconnect
        self.paho.on_message = self.on_message
        self.paho.on_subscribe = self.on_subscribe
        self.paho.on_publish = self.paho.on_unsubscribe = self.on_answer
        if will:
            self.paho.will_set(**will)
        if version == V5:
            if lasting:
                wishes.setdefault("SessionExpiryInterval", HOUR)
            wanted = properties(PacketTypes.CONNECT, **wishes)
            self.paho.connect(LOOPBACK, port, clean_start=clean, properties=wanted)
        else:
            self.paho.connect(LOOPBACK, port)
        self.socket = getattr(self.paho.socket(), "_socket", self.paho.socket())
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.paho.loop_start()
        self.wait("CONNACK", lambda: self.code is not None)

    def on_connect(
        self, _: Any, __: Any, flags: Any, code: Any, told: Any = None
    ) -> None:
        with self.changed:
            self.resumed, self.told = bool(flags["session present"]), told
            self.code = number(code)
            self.changed.notify_all()

    def on_disconnect(self, *_: Any) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def on_message(self, _: Any, __: Any, message: Message) -> None:
        with self.changed:
            self.messages.append(message)
            self.changed.notify_all()

    def on_subscribe(self, _: Any, __: Any, mid: int, codes: Any, *___: Any) -> None:
        with self.changed:
            self.answers[mid] = [number(code) for code in codes]
            self.changed.notify_all()

    def on_answer(self, _: Any, __: Any, mid: int, *___: Any) -> None:
        self.on_subscribe(None, None, mid, [])

    def wait(self, what: str, condition: Callable[[], bool]) -> None:
        with self.changed:
            self.changed.wait_for(
                lambda: condition() or self.is_closed, PATIENCE_SECONDS
            )
            if not condition():
                why = "closed before" if self.is_closed else "never came:"
                seen = [(m.topic, m.payload[:20]) for m in self.messages[-10:]]
                raise TimeoutError(f"{why} {what}; the last messages are {seen}")

    def answer(self, what: str, mid: int) -> list[int]:
        self.wait(what, lambda: mid in self.answers)
        return self.answers.pop(mid)

    def subscribe(
        self, *filters: str, qos: int = 1, identifier: int = 0, **options: Any
    ) -> list[int]:
        """Returns the codes of SUBACK."""
        how = SubscribeOptions(qos, **options) if self.version == V5 else qos
        extra = None
        if identifier:
            extra = properties(PacketTypes.SUBSCRIBE, SubscriptionIdentifier=identifier)
        _, mid = self.paho.subscribe([(f, how) for f in filters], properties=extra)
        return self.answer("SUBACK", mid)

    def unsubscribe(self, topic_filter: str) -> None:
        self.answer("UNSUBACK", self.paho.unsubscribe(topic_filter)[1])

    def publish(
        self,
        topic: str,
        *bodies: str | bytes,
        qos: int = 1,
        retain: bool = False,
        **values: Any,
    ) -> None:
        """Send them all without waiting, and then wait for all to be taken."""
        extra = properties(PacketTypes.PUBLISH, **values) if values else None
        for mid in [
            self.paho.publish(topic, b, qos, retain, extra).mid for b in bodies
        ]:
            self.answer(f"the acknowledgement on {topic}", mid)

    def take(self, count: int, marked: str = "") -> list[Message]:
        """Wait for so many messages, and return them with any that should not be.

        Those would come before a sentinel that is published afterwards.  It has
        QoS 2, since paho hands over such a message only once it is released.
        Only topics that contain `marked` count.
        """

        def wanted() -> list[Message]:
            return [
                m
                for m in self.messages
                if marked in m.topic and "/sentinel-" not in m.topic
            ]

        self.wait(f"{count} messages", lambda: len(wanted()) >= count)
        sentinel = f"{self.root}/sentinel-{uuid.uuid4().hex}"
        self.subscribe(sentinel, qos=2)
        self.publish(sentinel, "", qos=2)
        self.wait(
            "the sentinel", lambda: any(m.topic == sentinel for m in self.messages)
        )
        self.unsubscribe(sentinel)
        with self.changed:
            taken, self.messages = wanted(), []
        return taken

    def bodies(self, count: int) -> list[str]:
        return [message.payload.decode() for message in self.take(count)]

    def leave(self, **values: Any) -> None:
        """Send DISCONNECT, and wait until the server has acted on it and closed."""
        with self.socket.dup() as watch:
            extra = properties(PacketTypes.DISCONNECT, **values) if values else None
            self.paho.disconnect(properties=extra)
            self.wait("the end", lambda: self.is_closed)
            watch.settimeout(PATIENCE_SECONDS)
            try:
                while watch.recv(4096):
                    pass
            except ConnectionResetError:
                pass

    def close(self) -> None:
        """Vanish, with no DISCONNECT."""
        try:
            self.socket.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass  # it is closed already
        self.wait("the end", lambda: self.is_closed)
