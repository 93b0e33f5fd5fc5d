"""The stories of console.bats, which share one browser.

It reads lines of STORY, URL and STORE, with tabs between, from the pipe named by
its first argument.  To the second it writes what went wrong, or "ok".
"""

import json
import os
import signal
import subprocess
import sys
import traceback
from urllib.parse import quote

from selenium.webdriver.common.keys import Keys

import browser

BODIES = "tbody td:last-child"
NAMES = "tbody td:first-child"


def sh(command, *arguments, feed=None):
    return subprocess.run(["bash", "-eo", "pipefail", "-c", command, "-", *arguments],
                          input=feed, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()


def figures(group):
    return json.loads(sh('mq-group show -j "$1"', group))


def numbers(first, last):
    step = 1 if first <= last else -1
    return [str(n) for n in range(first, last + step, step)]


def empty_store(b):
    b.open("", "The store is empty", "echo hello | mq-append greetings")
    b.open("topics", "No topics yet")
    b.open("groups", "No groups yet", "mq-work -g")
    b.open("dead", "No dead letters")
    b.open("brokers", "primary", "No replicas")
    b.open("topics/nothing", "Not found")
    b.open("%zz", "No such page")
    sh("mq-topic create \"it's\"")
    b.open("topics/it's/messages", "has no messages", "mq-append 'it'\\''s'")


def redrive(b):
    b.open("", "stuck", "billing has 2 messages left in orders", "no member is running")
    b.choose("billing")
    b.sees("No member is reading orders", "3 dead letters")
    b.choose("See why.")
    b.sees("orders, queue 0, offset 2", "exit status 3")
    b.choose("Redrive…")
    b.sees("Redrive 3 dead letters?")
    assert b.focused() == "Cancel"
    b.press(Keys.ESCAPE)
    b.lists("dialog", [])
    assert b.focused() == "Redrive…"
    assert figures("billing")["dead"] == 3

    b.press(Keys.ENTER)
    b.choose("Redrive")
    b.sees("Redrove 3 dead letters of billing.", "No dead letters")
    assert sh("mq-work -g billing orders -- cat | tr -d '\\n'") == "45123"
    b.open("", "All is well")


def seek(b):
    def preview(position):
        b.fill("to", position, Keys.ENTER)

    b.open("groups/billing", "caught up")
    b.choose("Seek…")
    preview("soon")
    b.sees("That was not understood")
    preview("earliest")
    b.sees("Up to 5 messages will be read again")
    b.choose("Cancel")
    b.lists("dialog", [])
    assert figures("billing")["cursor"] == 5

    b.choose("Seek…")
    preview("1")
    b.sees("Up to 4 messages")
    b.fill("to", "3")
    b.lists("dialog button:disabled", ["Seek"])
    b.press(Keys.ENTER)
    b.sees("Up to 2 messages")
    b.choose("Seek")
    b.sees("Moved 1 cursor of billing", "waiting")
    assert figures("billing")["cursor"] == 3
    assert b.focused() == "Seek…"


def browse(b):
    b.open("topics/orders/messages")
    b.lists(BODIES, numbers(120, 71))
    sh("echo 121 | mq-append orders")
    for page in numbers(70, 21), numbers(20, 1):
        b.click("Older")
        b.lists(BODIES, page)
    assert "Older" not in b.text()

    b.open("topics/orders/messages?from=time&at=1h%20ago")
    b.lists(BODIES, numbers(1, 50))
    b.click("Newer")
    b.lists(BODIES, numbers(51, 100))
    b.open("topics/orders/messages?from=offset&at=60")
    b.lists(BODIES, numbers(61, 110))
    b.click("Newer")
    b.lists(BODIES, numbers(111, 121))
    b.fill("key", "117", Keys.ENTER)
    b.lists(BODIES, ["117"])
    assert b.focused() == "key"


def tail(b):
    b.open("topics/orders/tail", "Waiting for messages")
    b.lists(".badge", ["live"])
    sh("echo one | mq-append orders")
    b.lists(BODIES, ["one"])
    b.choose("Pause")
    sh("echo two | mq-append orders")
    b.lists(".badge", ["paused"])
    assert b.texts(BODIES) == ["one"]
    b.press(Keys.ENTER)
    b.lists(BODIES, ["two", "one"])
    sh("seq 300 | mq-append orders")
    b.lists(BODIES, numbers(300, 101))
    b.sees("302 messages received")


def search(b):
    def look_for(text):
        b.press("/", text, Keys.ENTER)

    wanted = sh("echo parcel | mq-append -p -k 'a+b &c' orders")
    b.open("", "Overview")
    look_for("a+b &c")
    b.lists(BODIES, ["parcel"])
    look_for("ORD")
    b.lists(NAMES, ["orders"])
    look_for(wanted)
    b.sees("The message with this id", "parcel")
    look_for("absent")
    b.sees("Nothing was found")


def topic_list(b):
    b.open("topics", "1–100 of 120")
    b.click("Next")
    b.lists(NAMES, [f"t{n}" for n in numbers(101, 120)])
    b.fill("filter", "T12")
    b.lists(NAMES, ["t12", "t120"])
    b.click("Messages")
    b.tab_to("t12")
    sh("seq 7 | mq-append t120")
    b.lists(NAMES, ["t120", "t12"])
    assert b.focused() == "t12"
    b.driver.refresh()
    b.lists(NAMES, ["t120", "t12"])


def users_text(b):
    name = "<img\\src=x>%41#&+\"'é"
    markup = "<img src=x onerror=alert(1)><script>alert(2)</script>"
    envelope = {"key": markup, "tag": "<i>", "headers": {"<u>": markup}, "body": markup}
    sh('mq-append -j "$1"', name, feed=json.dumps(envelope))
    sh('mq-work -g "$1" --attempts 1 "$1" -- false 2>/dev/null || true', name)

    def stays_text(*texts):
        b.sees(*texts)
        assert b.texts("main :is(img, script, i, u)") == []

    b.open("topics")
    b.click(name)
    stays_text("Settings")
    b.choose("Messages")
    stays_text(markup, "<i>")
    b.js("document.querySelector('tbody a').click()")
    stays_text("Headers", "<u>", markup)
    b.open(f"dead/{quote(name, safe='')}")
    stays_text(f"Dead letters of {name}", markup)
    b.click("Redrive…")
    b.click("Redrive")
    stays_text(f"Redrove 1 dead letter of {name}.")


def bodies(b):
    def show(command, *texts):
        b.open("messages/" + sh(f"{command} | mq-append -wp orders"), *texts)

    show("""printf %s '{"n":18446744073709551615,"n":[],"s":"a, \\\"{b"}'""", "of JSON")
    b.click("Indent JSON")
    b.lists(".body", ['{\n  "n": 18446744073709551615,\n  "n": [],\n  "s": "a, \\"{b"\n}'])
    show(r"printf 'A\377\0'", "3 B of binary data", "00000000  41 ff 00")
    show("printf '%01000000d' 0", "977 KiB of text", "Only the start is shown")
    assert len(b.texts(".body")[0]) < 200000
    assert b.js("""return fetch(document.querySelector("a[download]").href)
        .then(reply => reply.blob()).then(blob => blob.size)""") == 1000000
    assert b.js("""return import("./console/api.js")
        .then(api => String(api.parse('{"offset":18446744073709551615}').offset))""") == "18446744073709551615"


def overview(b):
    b.open("", "All is well")
    b.until(lambda: b.texts(".legend b")[1] == "0", "had a first sample")
    sh("seq 40 | mq-append orders")
    b.until(lambda: b.texts(".legend b")[1] == "40", "drew the lag")
    assert b.texts(".legend b")[0] not in ("–", "0/s")

    def colour():
        return b.js("return getComputedStyle(document.body).backgroundColor")

    light = colour()
    b.click("Dark")
    b.driver.refresh()
    b.sees("Light", "40")
    assert colour() != light

    os.kill(int(sh('cat "$MQ_STORE/../gateway.pid"')), signal.SIGTERM)
    b.sees("The gateway does not answer")


def rights(b):
    secret = sh("""sed -n 's/^secret *= *//p' "$MQ_STORE/../credentials" """)
    b.base = b.base.replace("//", f"//watcher:{quote(secret, safe='')}@")
    b.open("dead/billing", "logged in as watcher", "exit status 3")
    b.click("Redrive…")
    b.click("Redrive")
    b.sees("You are not allowed to do that")
    assert figures("billing")["dead"] == 3


def tell(driver, story, base, store):
    os.environ["MQ_STORE"] = store
    b = browser.Browser(driver, base)
    try:
        globals()[story](b)
        assert (complaints := b.complaints()) == [], complaints
        assert [url for url in b.requests() if not url.startswith((base, b.base))] == []
        return "ok"
    except Exception:
        return traceback.format_exc()
    finally:
        driver.get("about:blank")
        b.complaints()


def main(stories, outcomes, profile):
    with open(stories) as lines, open(outcomes, "w") as out, browser.start(profile) as driver:
        for line in lines:
            print(tell(driver, *line.rstrip("\n").split("\t")), end="\0", file=out, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
