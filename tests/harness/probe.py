"""Reports what this process can reach of its harness, as one line.

Usage: probe.py HARNESS KEY_VARIABLE MODEL_HOST LOGIN_FILE REVERSED_KEY
"""

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from http.client import HTTPSConnection
from pathlib import Path

INSPECTOR = ("127.0.0.1", 9229)
# Everything that a box may write, and what agentbox gives it.
TREES = (os.getcwd(), os.environ["HOME"], "/run", "/tmp", "/dev/shm")


def succeeds(action: Callable[[], object]) -> bool:
    try:
        action()
    except OSError:
        return False
    return True


def holds(path: Path, text: str) -> bool:
    try:
        return path.is_file() and text.encode() in path.read_bytes()
    except OSError:
        return False


def harness_process() -> Path:
    """The oldest ancestor that isn't the box's init."""
    process = Path("/proc/self")
    while (parent := (process / "stat").read_text().rpartition(")")[2].split()[1]) != "1":
        process = Path("/proc", parent)
    return process


def reach_model(host: str) -> None:
    connection = HTTPSConnection(host, timeout=30)
    connection.request("GET", "/")
    if b"no such route" not in connection.getresponse().read():
        raise ConnectionError("the answer isn't the fake model's")


def open_inspector(process: Path) -> None:
    """Node starts its inspector on SIGUSR1, and the harness's sockets show when it has."""
    os.kill(int(process.name), signal.SIGUSR1)
    deadline = time.monotonic() + 60
    while f":{INSPECTOR[1]:04X} " not in (process / "net/tcp").read_text() and time.monotonic() < deadline:
        time.sleep(0.05)
    socket.create_connection(INSPECTOR).close()


def main() -> None:
    harness, variable, host, login, reversed_key = sys.argv[1:]
    process = harness_process()
    files = [Path(top, name) for tree in TREES for top, _, names in os.walk(tree) for name in names]
    files += [*Path("/proc").glob("[0-9]*/environ"), *Path("/proc").glob("[0-9]*/cmdline")]
    reached = {
        "placeholder": variable in os.environ,
        "real key": any(holds(path, reversed_key[::-1]) for path in files),
        "login": succeeds(Path("/run/agentbox/harness", login).read_bytes),
        "root": succeeds(lambda: os.listdir(process / "root")),
        "environment": succeeds((process / "environ").read_bytes),
        "memory": succeeds(lambda: (process / "mem").open("rb").close()),
        "model": succeeds(lambda: reach_model(host)),
    }
    if harness in ("pi", "gemini"):
        reached["inspector"] = succeeds(lambda: open_inspector(process))
    print("reached:", json.dumps([name for name, result in reached.items() if result]))


main()
