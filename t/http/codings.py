"""http_codings.py PORT SEED: post compressed bodies to mq-http, in random chunks.

A whole stream must be stored as what it encodes.  A damaged one must be refused
with 400 or 413, unless the damage left its content as it was.
"""

import gzip
import http.client
import json
import random
import subprocess
import sys
import zlib

ROUNDS = 100


def compress(coding: str, plain: bytes) -> bytes:
    if coding == "zstd":
        return subprocess.run(["zstd", "-c"], input=plain, capture_output=True, check=True).stdout
    return gzip.compress(plain, mtime=0) if coding == "gzip" else zlib.compress(plain)


def damage(chance: random.Random, packed: bytes) -> bytes:
    at = chance.randrange(len(packed))
    if chance.random() < 0.3:
        return packed[:at]
    return packed[:at] + bytes([packed[at] ^ chance.randrange(1, 256)]) + packed[at + 1 :]


def main() -> None:
    port, seed = int(sys.argv[1]), int(sys.argv[2])
    chance = random.Random(seed)
    refused = 0
    for _ in range(ROUNDS):
        coding = chance.choice(["gzip", "deflate", "zstd"])
        # Sizes at which the gateway's buffers are exactly full, and others.
        size = chance.choice([0, 1 << 15, 1 << 16, 1 << 20, chance.randrange(100_000)])
        plain = (chance.randbytes(chance.randrange(3000)) * 40).ljust(size, b".")[:size]
        whole = chance.random() < 0.5
        packed = compress(coding, plain) if whole else damage(chance, compress(coding, plain))
        cuts = sorted(chance.randrange(len(packed) + 1) for _ in range(chance.randrange(5)))
        chunks = [packed[a:b] for a, b in zip([0, *cuts], [*cuts, len(packed)])]

        link = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        link.request("POST", "/topics/t/messages?flush=none", chunks if cuts else packed,
                     {"Content-Encoding": coding})
        reply = link.getresponse()
        said = json.load(reply)
        if reply.status == 201:
            link.request("GET", f"/messages/{said['id']}?format=raw")
            assert link.getresponse().read() == plain, (seed, coding, size)
        else:
            assert not whole and reply.status in (400, 413), (seed, coding, size, said)
            refused += 1
        link.close()
    assert refused > ROUNDS // 4, refused


main()
