"""A model that answers with what it was sent, and a harness that talks to it."""

import gzip
import json
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection, HTTPResponse
from http.server import BaseHTTPRequestHandler
from io import BufferedIOBase
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

HOST = "model.test"
TEXT, PONG = 0x81, 0x8A
first_half_arrived = threading.Event()


def frame(kind: int, payload: bytes, mask: bytes = b"") -> bytes:
    """A client's mask is four zeros, which change nothing."""
    bit, size = 0x80 if mask else 0, len(payload)
    length = bytes([bit | size]) if size < 126 else bytes([bit | 126]) + size.to_bytes(2, "big")
    return bytes([kind]) + length + mask + payload


def read_frame(stream: BufferedIOBase) -> bytes:
    second = stream.read(2)[1]
    size = int.from_bytes(stream.read(2), "big") if second & 0x7F == 126 else second & 0x7F
    stream.read(4 if second & 0x80 else 0)
    return stream.read(size)


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        if "gzip" in self.path:
            self.send_header("content-encoding", "gzip")
            body = gzip.compress(body)
        self.end_headers()
        if self.path == "/arrived":
            first_half_arrived.set()
        self.wfile.write(body[: len(body) // 2])
        if "halves" in self.path:
            first_half_arrived.wait()
        self.wfile.write(body[len(body) // 2 :])

    def do_GET(self) -> None:
        assert "sec-websocket-extensions" not in self.headers
        self.wfile.write(b"HTTP/1.1 101 OK\r\nupgrade: websocket\r\nconnection: upgrade\r\n\r\n")
        while self.rfile.peek(1):  # type: ignore[attr-defined]
            if payload := read_frame(self.rfile):
                self.wfile.write(frame(TEXT, payload))

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


def post(port: int, path: str, body: bytes) -> HTTPResponse:
    connection = HTTPConnection(HOST, port)
    connection.request("POST", path, body)
    return connection.getresponse()


def anthropic(name: str) -> bytes:
    call = {"type": "tool_use", "name": "Write", "input": {"file_path": name}}
    events = [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 5}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "PROSE"}},
        {"type": "content_block_start", "index": 1, "content_block": call},
        {"type": "message_delta", "usage": {"output_tokens": 2}},
        {"type": "message_stop"},
    ]
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def over_http(port: int) -> None:
    for name in "ab":
        sent = anthropic(name)
        answer = post(port, "/v1/messages?halves", sent)
        first_half = answer.read(len(sent) // 2)
        post(port, "/arrived", b"").read()
        assert first_half + answer.read() == sent
        Path(name).touch()
    # What a tool asks is no turn.
    subprocess.run(["curl", "-so/dev/null", "-d", anthropic("c"), f"http://{HOST}:{port}/v1/messages"], check=True)


def over_websocket(port: int) -> None:
    connection = socket.create_connection((HOST, port))
    connection.sendall(
        f"GET /v1/responses HTTP/1.1\r\nhost: {HOST}:{port}\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
        "sec-websocket-extensions: permessage-deflate\r\n\r\n".encode()
    )
    stream = connection.makefile("rb")
    while stream.readline().strip():
        pass
    for name in "ab":
        item = {"type": "function_call", "name": "Write", "arguments": json.dumps({"file_path": name})}
        usage = {"input_tokens": 5, "output_tokens": 2}
        for event in (
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"usage": usage, "text": "PROSE"}},
        ):
            sent = json.dumps(event).encode()
            connection.sendall(frame(TEXT, sent, bytes(4)))
            assert read_frame(stream) == sent
        connection.sendall(frame(PONG, b"", bytes(4)))
        # Gives a checkpoint that the pong began, wrongly, the time to end.
        post(port, "/arrived", b"").read()
        Path(name).touch()


def unreadably(port: int) -> None:
    assert gzip.decompress(post(port, "/v1/messages?gzip", anthropic("a")).read()) == anthropic("a")
    for _ in range(2):
        assert post(port, "/v1/messages", b"data: \xff{\n\n").read() == b"data: \xff{\n\n"


if len(sys.argv) > 1:
    globals()[sys.argv[1]](int(sys.argv[2]))
else:
    server = ThreadingTCPServer(("127.0.0.1", 0), Model)
    print(server.server_address[1], flush=True)
    server.serve_forever()
