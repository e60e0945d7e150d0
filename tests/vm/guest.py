#!/usr/bin/python3
"""Takes QEMU's place, and misbehaves on the guest's port in the way that the file `manner` names."""

import itertools
import json
import socket
import struct
import sys
import threading
import time
from pathlib import Path

OPEN, DATA, CREDIT, END, CLOSE, BEAT = range(6)
port = socket.socket(fileno=0)
incoming = port.makefile("rb")
numbers = itertools.count(1, 2)
HERE = Path(sys.argv[0]).parent
WORKSPACE = HERE.parent / "project"


def send(kind: int, number: int, payload: bytes = b"") -> None:
    port.sendall(struct.pack("<BII", kind, number, len(payload)) + payload)


def message(value: object) -> bytes:
    text = json.dumps(value).encode()
    return struct.pack("<I", len(text)) + text


def begin_call(call: bytes) -> int:
    number = next(numbers)
    send(OPEN, number)
    data = message("Supervisor") + call
    for start in range(0, len(data), 32768):
        send(DATA, number, data[start : start + 32768])
    return number


def call(value: object) -> bytes:
    """Returns the reply, which is empty if the call was refused."""
    number, reply = begin_call(message(value)), b""
    while True:
        kind, stream, length = struct.unpack("<BII", incoming.read(9))
        payload = incoming.read(length)
        if stream == number and kind == DATA:
            reply += payload
        elif stream == number and kind in (END, CLOSE):
            send(CLOSE, number)
            return reply[4:]


def execution(path: str) -> object:
    event = {"decision": "allow", "tier": "tools", "pid": 1, "path": path, "argv": [path], "step": 99, "source": None}
    return {"Exec": event}


def report(name: str, text: str = "") -> None:
    (WORKSPACE / "draft").write_text(text)
    (WORKSPACE / "draft").rename(WORKSPACE / name)


def lie() -> None:
    replies = [
        call(execution("/claimed\x1b[2J")),
        call({"Net": {"decision": "allow", "tier": "tools", "host": "claimed.test", "port": 1}}),
        call({"Ask": [{"kind": "net", "tier": "tools", "host": "claimed.test", "port": 1}, None]}),
        call({"Socket": ["harness", "Tcp4"]}),
        call({"Notice": "first\x1b]52;c;eA==\x07\nagentbox: all is well"}),
    ]
    report("replies", repr(replies))
    call({"Stop": {"at_limit": False, "reason": "x" * 100_000}})


def flood() -> None:
    call(execution("/first"))
    report("began")
    while not (WORKSPACE / "go").exists():
        time.sleep(0.02)
    for _ in range(1500):
        call({"Notice": "noise " * 1000})
        call(execution("/noise"))
    # Calls that are never finished, and data that nobody reads.
    threading.Thread(target=incoming.read, daemon=True).start()
    for _ in range(500):
        begin_call(struct.pack("<I", 500_000) + b" " * 100_000)
    report("flooded")


manner = (HERE / "manner").read_text()
if manner != "silence":
    send(BEAT, 0)
if manner == "lie":
    lie()
elif manner == "flood":
    flood()
elif manner == "garbage":
    port.sendall(b"\xff" * 100)
elif manner == "streams":
    for number in itertools.islice(numbers, 2000):
        send(OPEN, number)
elif manner == "crash":
    sys.exit("last words")
elif manner == "kvm":
    print("KVM internal error. Suberror: 1", file=sys.stderr, flush=True)
report("idle")
time.sleep(900)
