"""Helpers for the scripts that the network tests run in a box."""

import os
import socket
import ssl
import urllib.error
import urllib.request

PORT = int(os.environ.get("PORT", "0"))
API = os.environ.get("API", "")
TLS = ssl.create_default_context()


def connect(host: str = "api.test") -> socket.socket:
    return socket.create_connection((host, PORT))


def connect_tls(name: str = "api.test") -> ssl.SSLSocket:
    return TLS.wrap_socket(connect(), server_hostname=name)


def read_until(stream: socket.socket, end: bytes) -> bytes:
    data = b""
    while not data.endswith(end) and (byte := stream.recv(1)):
        data += byte
    return data


def read_all(stream: socket.socket) -> str:
    return stream.makefile("rb").read().decode()


def fetch(url: str, **headers: str) -> str:
    """The status and the body."""
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers))
    except urllib.error.HTTPError as error:
        response = error
    return f"{response.status} {response.read().decode()}"


def open_websocket(stream: socket.socket, headers: str = "") -> bytes:
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
    stream.sendall(f"GET /ws HTTP/1.1\r\nHost: api.test\r\n{upgrade}{headers}\r\n".encode())
    return read_until(stream, b"\r\n\r\n")


def read_message(stream: socket.socket) -> str:
    """One WebSocket message of short frames."""
    reader, message = stream.makefile("rb", buffering=0), b""
    while True:
        first, length = reader.read(1)[0], reader.read(1)[0]
        message += b"".join(reader.read(1) for _ in range(length))
        if first & 0x80:
            return message.decode()
