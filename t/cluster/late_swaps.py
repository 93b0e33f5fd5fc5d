"""Relay requests to the etcd at the URL given, and print the relay's own.

While the file "holding" exists, a compare-and-swap gets no answer and becomes
a line of the file "held", for the test to deliver as late as it likes.
"""

import http.client
import http.server
import os
import sys
import urllib.parse

ETCD = urllib.parse.urlsplit(sys.argv[1]).netloc


class Relay(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/txn") and os.path.exists("holding"):
            with open("held", "ab") as held:
                held.write(body + b"\n")
            return
        etcd = http.client.HTTPConnection(ETCD)
        etcd.request("POST", self.path, body)
        reply = etcd.getresponse()
        self.send_response_only(reply.status)
        self.end_headers()
        self.wfile.write(reply.read())
        etcd.close()


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Relay)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
