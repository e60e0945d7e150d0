"""A package mirror on loopback that serves a directory to whoever has its token.

Usage: mirror.py DIRECTORY LOG TOKEN [CERTIFICATE-AND-KEY]. It prints its port.
"""

import base64
import ssl
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DIRECTORY, LOG, TOKEN = sys.argv[1:4]


class Mirror(SimpleHTTPRequestHandler):
    def admit(self) -> bool:
        given = self.headers.get("Authorization") or self.headers.get("Private-Token") or ""
        if given.startswith("Basic "):
            given = base64.b64decode(given[6:]).decode()
        has_token = TOKEN in given
        with Path(LOG).open("a") as log:
            print(self.command, self.path, "token" if has_token else "anonymous", file=log)
        if not has_token:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="mirror"')
            self.send_header("Content-Length", "0")
            self.end_headers()
        return has_token

    def do_GET(self) -> None:
        if self.admit():
            super().do_GET()

    def do_HEAD(self) -> None:
        if self.admit():
            super().do_HEAD()

    def do_PUT(self) -> None:
        if self.admit():
            self.send_response(201)
            self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *args: Mirror(*args, directory=DIRECTORY))
for path in sys.argv[4:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_address[1], flush=True)
server.serve_forever()
