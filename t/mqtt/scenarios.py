"""Play the scenarios against MQTT servers on loopback, and print what is amiss.

Every server must give the expected result.  So they all give the same, except
where the result is an Either, or mosquitto is known to depart from the standard.
"""

import argparse
import re
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import delivery  # noqa: F401
import malformed  # noqa: F401
import sessions  # noqa: F401
import version5  # noqa: F401
from stage import SCENARIOS, Scenario, Stage
from stock import Client

AT_ONCE = 12


def play(scenario: Scenario, port: int, is_mosquitto: bool) -> str:
    """Returns a complaint, or nothing."""
    try:
        with Stage(port, scenario.version) as stage:
            observed = scenario.play(stage)
    except Exception as error:
        calls = traceback.extract_tb(error.__traceback__)
        return f"{error!r}\n    at {calls[1].line}"
    if scenario.expected == observed or is_mosquitto and scenario.mosquitto == observed:
        return ""
    return (
        f"\n    expected {scenario.expected!r:.1000}\n    observed {observed!r:.1000}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("pattern", nargs="?", default="", help="only names that match")
    parser.add_argument("--mosquitto", action="store_true", help="allow its departures")
    parser.add_argument("--websocket", action="store_true", help="for paho's clients")
    options = parser.parse_args()
    Client.transport = "websockets" if options.websocket else "tcp"

    chosen = [s for s in SCENARIOS if re.search(options.pattern, s.name)]
    failed = 0
    with ThreadPoolExecutor(AT_ONCE) as pool:
        complaints = pool.map(
            lambda s: play(s, options.port, options.mosquitto), chosen
        )
        for scenario, complaint in zip(chosen, complaints):
            if complaint:
                print(f"{scenario.name}: {complaint}", flush=True)
                failed += 1
    print(f"{len(chosen) - failed} passed, {failed} failed")
    return 1 if failed or not chosen else 0


if __name__ == "__main__":
    sys.exit(main())
