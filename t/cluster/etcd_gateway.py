"""Relay requests to the etcd at the URL given, acting as other versions and
configurations of etcd do, and print the relay's own URL.  Files control it:

no-gateway  answer everything with a plain 404
ttl         grant leases of that many seconds, whatever is asked
stale       refuse lease renewals until the next login; it names the field that
            has the error's code

Any login succeeds.  One that ends a stale period creates the file "logins".
"""

import http.client
import http.server
import json
import pathlib
import sys
import urllib.parse

ETCD = urllib.parse.urlsplit(sys.argv[1]).netloc
NO_GATEWAY, TTL, STALE, LOGINS = map(pathlib.Path, ("no-gateway", "ttl", "stale", "logins"))
UNAUTHENTICATED = 16


def answer(path, request):
    if NO_GATEWAY.exists():
        return 404, "404 page not found\n"
    if path.endswith("/authenticate"):
        if STALE.exists():
            STALE.unlink()
            LOGINS.touch()
        return 200, json.dumps({"header": {}, "token": "token"})
    if path.endswith("/keepalive") and STALE.exists():
        field = STALE.read_text().strip()
        error = {field: UNAUTHENTICATED, "message": "etcdserver: invalid auth token"}
        return 401, json.dumps({"error": error})
    if path.endswith("/grant") and TTL.exists():
        request["TTL"] = TTL.read_text().strip()
    etcd = http.client.HTTPConnection(ETCD)
    etcd.request("POST", path, json.dumps(request))
    reply = etcd.getresponse()
    result = reply.status, reply.read().decode()
    etcd.close()
    return result


class Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        status, text = answer(self.path, json.loads(body))
        self.send_response_only(status)
        self.end_headers()
        self.wfile.write(text.encode())


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
