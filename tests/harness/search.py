"""Searches a live box from outside: each process's memory, which holds its environment, and each file that it could write.

Usage: search.py SUPERVISOR_PID TEXT... Prints, as JSON, the places where each text was found.
"""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PAGE = os.sysconf("SC_PAGE_SIZE")
# Runtimes reserve far more addresses than they use, so the page map says what to read.
BATCH = 1 << 16
REGION = re.compile(r"^(\w+)-(\w+) (\S+).*?^Rss: +(\d+).*?^Swap: +(\d+)", re.MULTILINE | re.DOTALL)
IN_USE = re.compile(rb"[\x40-\xff]+")


def descendants(pid: str) -> Iterator[str]:
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[stat.parent.name] = stat.read_text().rpartition(")")[2].split()[1]
    family = [pid]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    yield from family[1:]


def memory(pid: str) -> Iterator[bytes]:
    with open(f"/proc/{pid}/pagemap", "rb", 0) as pages, open(f"/proc/{pid}/mem", "rb", 0) as content:
        for low, high, access, resident, swapped in REGION.findall(Path(f"/proc/{pid}/smaps").read_text()):
            first, last = int(low, 16) // PAGE, int(high, 16) // PAGE
            for start in range(first, last, BATCH) if "w" in access and int(resident) + int(swapped) else []:
                flags = os.pread(pages.fileno(), min(BATCH, last - start) * 8, start * 8)[7::8]
                for run in IN_USE.finditer(flags) if flags.strip(b"\0") else []:
                    with suppress(OSError):
                        yield os.pread(content.fileno(), len(run[0]) * PAGE, (start + run.start()) * PAGE)


def files(pid: str) -> Iterator[Path]:
    for tree in ("run/agentbox", "tmp", "var/tmp", "dev/shm"):
        for top, directories, names in os.walk(f"/proc/{pid}/root/{tree}"):
            # The installed harnesses, which are read-only.
            directories[:] = [name for name in directories if not Path(top, f"{name}/npm").is_dir()]
            yield from (path for name in names if (path := Path(top, name)).is_file() and not path.is_symlink())


def main() -> None:
    supervisor, *texts = sys.argv[1:]
    found: dict[str, set[str]] = {text: set() for text in texts}

    def search(place: str, data: bytes) -> None:
        for text in texts:
            if place not in found[text] and (text.encode() in data or text.encode("utf-16-le") in data):
                found[text].add(place)

    for data in memory(supervisor):
        search("supervisor", data)
    views = {}
    for pid in descendants(supervisor):
        # A process may end meanwhile. One that can't be read fails the search.
        with suppress(FileNotFoundError, ProcessLookupError):
            for data in memory(pid):
                search("memory", data)
            views[os.readlink(f"/proc/{pid}/ns/mnt")] = pid
    for pid in views.values():
        for path in files(pid):
            with suppress(OSError):
                search("file", path.read_bytes())
    print(json.dumps([sorted(found[text]) for text in texts]))


main()
