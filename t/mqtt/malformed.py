"""Scenarios: packets that break the protocol close their own connection.

In 3.1.1 the server just closes.  In 5 it may first give a reason (section 4.13),
which is then a general one or the one that the standard has for the case.
"""

from collections.abc import Callable

from raw import (
    CONNACK,
    CONNECT,
    DISCONNECT,
    PUBLISH,
    PUBREL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Raw,
    packet,
    short,
    string,
)
from stage import Either, Stage, scenario
from stock import V3, V5

GENERAL = 0x80, 0x81, 0x82
Maker = Callable[[Raw], bytes]


def with_properties(data: bytes) -> Maker:
    return lambda r: packet(PUBLISH, string("t") + bytes([len(data)]) + data)


def refused(
    name: str, make: Maker, *codes: int, first: bool = False, only5: bool = False
) -> None:
    def play(s: Stage) -> object:
        bystander = s.raw()
        raw = s.unconnected() if first else s.raw()
        raw.send(make(raw))
        ending = raw.ending()
        bystander.ping()
        return ending

    play.__name__ = f"refused_{name}"
    word = "CONNACK" if first else "DISCONNECT"
    reasons = [f"{word} {code:#04x}" for code in GENERAL + codes]
    scenario(Either("closed", *reasons), (V5,))(play)
    if not only5:
        scenario("closed", (V3,))(play)


refused("publish_first", lambda r: r.publish_packet("t", b"x"), first=True)
refused("http", lambda r: b"PUT / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3, first=True)
refused("reserved_connect_flag", lambda r: r.connect_packet("", flags=0x01), first=True)
refused("will_qos_3", lambda r: r.connect_packet("", will="t", flags=0x18), first=True)
refused("missing_user", lambda r: r.connect_packet("", flags=0x80), first=True)
refused("wildcard_will", lambda r: r.connect_packet("", will="t/#"), 0x90, first=True)
refused("short_connect", lambda r: packet(CONNECT, b"\0\4MQ"), first=True)

refused("second_connect", lambda r: r.connect_packet(""))
refused("type_0", lambda r: packet(0))
refused("connack", lambda r: packet(CONNACK, b"\0\0" + r.extras(CONNACK)))
refused("five_length_bytes", lambda r: b"\x30\xff\xff\xff\xff\x01")
refused("qos_3", lambda r: r.publish_packet("t", b"x", 3))
refused("identifier_0", lambda r: r.publish_packet("t", b"x", 1, 0))
refused("empty_topic", lambda r: r.publish_packet("", b"x"), 0x90, 0x94)
refused("plus_in_topic", lambda r: r.publish_packet("t/+", b"x"), 0x90)
refused("hash_in_topic", lambda r: r.publish_packet("t/#", b"x"), 0x90)
refused("nul_in_topic", lambda r: r.publish_packet("t/\0", b"x"), 0x90)
refused("overlong_utf8", lambda r: r.publish_packet(b"t/\xc0\xaf", b"x"), 0x90)
refused("surrogate", lambda r: r.publish_packet(b"t/\xed\xa0\x80", b"x"), 0x90)
refused("topic_past_the_end", lambda r: packet(PUBLISH, short(9) + b"t"))
refused("pubrel_flags", lambda r: packet(PUBREL, short(1), 0))
refused("subscribe_flags", lambda r: b"\x80" + r.subscribe_packet("t")[1:])
refused("subscribe_qos_3", lambda r: r.subscribe_packet("t", 3))
refused(
    "empty_unsubscribe", lambda r: packet(UNSUBSCRIBE, short(1) + r.extras(UNSUBSCRIBE))
)
refused("empty_subscribe", lambda r: packet(SUBSCRIBE, short(1) + r.extras(SUBSCRIBE)))

refused("unknown_property", with_properties(b"\x7f\0"), only5=True)
refused("repeated_property", with_properties(b"\x01\0\x01\0"), only5=True)
refused("misplaced_property", with_properties(b"\x11\0\0\0\1"), only5=True)
refused("cut_property", with_properties(b"\x02\0"), only5=True)
refused("alias_0", with_properties(b"\x23\0\0"), 0x94, only5=True)
refused("retain_handling_3", lambda r: r.subscribe_packet("t", 0x30), only5=True)
refused("late_expiry", lambda r: packet(DISCONNECT, b"\0\5\x11\0\0\0\1"), only5=True)
refused(
    "alias_past_the_maximum",
    lambda r: r.publish_packet("t", b"", TopicAlias=r.told.TopicAliasMaximum + 1),
    0x94,
    only5=True,
)


@scenario(Either("closed", "CONNACK 0x01", "CONNACK 0x84"))
def refused_protocol_name(s: Stage) -> object:
    """The server may close at once, or say why (section 3.1.2.1)."""
    raw = s.unconnected()
    raw.send(raw.connect_packet(s.name()).replace(b"MQTT", b"MQXX"))
    return raw.ending()


@scenario(Either("CONNACK 0x01", "CONNACK 0x84"), (V3,))
def refused_protocol_level(s: Stage) -> object:
    """Each version has its own code for this (section 3.1.2.2)."""
    raw = s.unconnected()
    raw.send(raw.connect_packet(s.name()).replace(b"MQTT\4", b"MQTT\7"))
    return raw.ending()


@scenario([True] * 4)
def refused_filters(s: Stage) -> object:
    """By a code in SUBACK, or as a violation of the protocol."""
    observed = []
    for topic_filter in "", s / "#/a", s / "a#", s / "a+":
        try:
            observed.append(s.raw().subscribe(topic_filter) >= 0x80)
        except ConnectionResetError:
            observed.append(True)
    return observed


@scenario(["gone"])
def a_violation_publishes_the_will(s: Stage) -> object:
    watcher = s.subscriber("will")
    s.raw(will=s / "will").send(packet(0))
    return watcher.bodies(1)
