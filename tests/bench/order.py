#!/usr/bin/env python3
"""Prints link-order.txt: the functions that a command reaches in $AGENTBOX_TEST_BINARY.

Needs root, x86_64, and a release binary that has its symbols. docs/performance.md has the command.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys

TRACEME, CONT, GETREGS, SETREGS, SETOPTIONS = 0, 7, 12, 13, 0x4200
FORKS_THREADS_AND_EXECS, EXEC_EVENT, ALL_CHILDREN = 0x1E, 4, 0x40000000
RIP, BREAKPOINT = 16, b"\xcc"

BINARY = os.path.realpath(os.environ["AGENTBOX_TEST_BINARY"])
LIBC = ctypes.CDLL(None)


def ptrace(request: int, pid: int, data: int = 0) -> None:
    LIBC.ptrace(*map(ctypes.c_long, (request, pid, 0, data)))


def functions() -> dict[int, str]:
    rows = map(str.split, subprocess.check_output(["nm", "--print-size", BINARY], text=True).splitlines())
    return {int(row[0], 16): row[3] for row in rows if len(row) == 4 and row[2] in "tT"}


def load_address(pid: int) -> int:
    with open(f"/proc/{pid}/maps") as maps:
        return int(maps.readline().split("-")[0], 16)


def swap(pid: int, address: int, new: bytes) -> bytes:
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        old = os.pread(memory.fileno(), len(new), address)
        os.pwrite(memory.fileno(), new, address)
        return old


def trace(command: list[str], names: dict[int, str]) -> list[str]:
    """Each function stops its process once. Those of one process stay together."""
    if (pid := os.fork()) == 0:
        os.dup2(2, 1)
        ptrace(TRACEME, 0)
        os.execvp(command[0], command)
    first, _ = os.wait()
    ptrace(SETOPTIONS, first, FORKS_THREADS_AND_EXECS)
    ptrace(CONT, first)
    first_bytes: dict[int, bytes] = {}
    reached: dict[int, list[str]] = {}
    while True:
        pid, status = os.waitpid(-1, ALL_CHILDREN)
        if pid == first and not os.WIFSTOPPED(status):
            # What init shares with the supervisor then lies with the rest of init.
            shortest_first = sorted(reached.values(), key=len)
            return [name for some in shortest_first for name in some] if status == 0 else sys.exit(1)
        stop, event = os.WSTOPSIG(status), status >> 16
        if event == EXEC_EVENT and os.path.samefile(f"/proc/{pid}/exe", BINARY):
            base = load_address(pid)
            first_bytes = {offset: swap(pid, base + offset, BREAKPOINT) for offset in names}
        elif os.WIFSTOPPED(status) and stop == signal.SIGTRAP and not event:
            registers = (ctypes.c_ulong * 27)()
            ptrace(GETREGS, pid, ctypes.addressof(registers))
            registers[RIP] -= 1
            offset = registers[RIP] - load_address(pid)
            swap(pid, registers[RIP], first_bytes[offset])
            ptrace(SETREGS, pid, ctypes.addressof(registers))
            reached.setdefault(pid, []).append(names[offset])
        ptrace(CONT, pid, 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop)


def pattern(name: str) -> str:
    """Without the crates' hashes, which change with each version, and the offsets that follow from them."""
    return re.sub(r"(Cs[0-9A-Za-z]+_|B[0-9A-Za-z]{0,2}_|\.\d+$)+", "*", name)


print("\n".join(dict.fromkeys(map(pattern, trace(sys.argv[1:], functions())))))
