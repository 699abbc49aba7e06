"""Run inside gdb: print the CPU seconds that it takes to move once and read some variables.

MODE is `step`, `next` (calls are stepped over) or `break`; START is where to begin, and in `break` mode where to stop;
VARIABLES is a list with commas, or empty for all locals. Start-up is not timed.
"""

import os
import time
from pathlib import Path

import gdb

MODE, START, COUNT = os.environ["MODE"], os.environ["START"], int(os.environ["COUNT"])
NAMES = [name for name in os.environ["VARIABLES"].split(",") if name]


def cpu_seconds() -> float:
    tasks = Path(f"/proc/{gdb.selected_inferior().pid}/task").glob("*/schedstat")
    return time.process_time() + sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def read_variables() -> list[str]:
    frame = gdb.selected_frame()
    if frame.function() is None:
        return []
    symbols, block = [], frame.block()
    while not block.is_static:
        symbols += [symbol for symbol in block if symbol.needs_frame or symbol.is_variable]
        block = block.superblock
    return [str(symbol.value(frame)) for symbol in symbols if not NAMES or symbol.name in NAMES]


def read_named() -> list[str]:
    """The quicker way, where the names are in scope."""
    try:
        frame = gdb.selected_frame()
        return [str(frame.read_var(name)) for name in NAMES] or read_variables()
    except ValueError:
        return read_variables()


class Counter(gdb.Breakpoint):  # type: ignore[misc]
    hits = 0

    def stop(self) -> bool:
        read_named()
        self.hits += 1
        return self.hits >= COUNT


def run(command: str) -> None:
    gdb.execute(command, to_string=True)


for setting in (
    "debug-file-directory /nonexistent",
    "suppress-cli-notifications on",
    "breakpoint always-inserted on",
    "trust-readonly-sections on",
    "displaced-stepping off",
):
    run(f"set {setting}")
run(f"tbreak {START}")
run("run")
run("set scheduler-locking on")
before = cpu_seconds()
if MODE == "break":
    Counter(START, internal=True)
    run("continue")
else:
    for _ in range(COUNT):
        run(f"{MODE}i")
        read_named()
print("seconds", (cpu_seconds() - before) / COUNT)
run("kill")
