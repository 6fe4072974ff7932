"""stub_server.py PORT NAME answers with its name and pid. With backends after that, it asks each."""

import http.server
import os
import sys
import urllib.request

port, name, *backends = sys.argv[1:]


def ask(backend):
    try:
        return urllib.request.urlopen(f"http://{backend}", timeout=5).read()
    except OSError:
        return f"{backend} is down\n".encode()


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"".join(map(ask, backends)) or f"{name} {os.getpid()}\n".encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


http.server.ThreadingHTTPServer(("", int(port)), Handler).serve_forever()
