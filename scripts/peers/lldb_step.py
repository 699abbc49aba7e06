"""Print the CPU seconds that lldb takes to move once and read some variables. The settings are gdb_step.py's."""

import os
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import lldb

MODE, START, COUNT = os.environ["MODE"], os.environ["START"], int(os.environ["COUNT"])
NAMES = [name for name in os.environ["VARIABLES"].split(",") if name]
seen = 0


def cpu_seconds(pid: int) -> float:
    server = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[1]
    tasks = [task for process in (pid, server) for task in Path(f"/proc/{process}/task").glob("*/schedstat")]
    return time.process_time() + sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def read_variables(frame: Any, *_: object) -> bool:
    """True once there have been enough readings."""
    global seen
    values = [frame.FindVariable(name, lldb.eNoDynamicValues) for name in NAMES]
    for value in values or frame.GetVariables(True, True, False, True):
        value.GetValue()
    seen += 1
    return seen >= COUNT


def on_break(frame: Any, location: object, internal: object) -> bool:
    return read_variables(frame)


class Plan:
    """A scripted thread plan reads at each instruction without a public stop, and is lldb's quickest way."""

    def __init__(self, plan: Any, arguments: object, internal: object) -> None:
        self.plan = plan

    def explains_stop(self, event: object) -> bool:
        return True

    def should_step(self) -> bool:
        return True

    def should_stop(self, event: object) -> bool:
        is_done = read_variables(self.plan.GetThread().GetFrameAtIndex(0))
        if is_done:
            self.plan.SetPlanComplete(True)
        return is_done


def main() -> None:
    # Debian's Python module does not find its server by itself.
    os.environ.setdefault("LLDB_DEBUGSERVER_PATH", shutil.which("lldb-server-22") or "")
    debugger = lldb.SBDebugger.Create()
    debugger.SetAsync(False)
    debugger.HandleCommand("script import __main__")
    target = debugger.CreateTarget(sys.argv[1])
    debugger.HandleCommand(f"b {START}")
    process = target.LaunchSimple(sys.argv[2:], None, os.getcwd())
    thread, pid = process.GetSelectedThread(), process.GetProcessID()
    before = cpu_seconds(pid)
    if MODE == "break":
        target.GetBreakpointAtIndex(0).SetScriptCallbackFunction("__main__.on_break")
        process.Continue()
    elif target.DeleteAllBreakpoints() and MODE == "step":
        thread.StepUsingScriptedThreadPlan("__main__.Plan")
    else:
        while not read_variables(thread.GetFrameAtIndex(0)):
            thread.StepInstruction(True)
    print("seconds", (cpu_seconds(pid) - before) / seen)
    process.Kill()


if __name__ == "__main__":
    main()
