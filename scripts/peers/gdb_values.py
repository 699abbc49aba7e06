"""Inside gdb: print the integer and pointer locals at the first COUNT hits of PLACE, for `scripts/compare-suites`."""

import json
import os

import gdb

KINDS = (gdb.TYPE_CODE_INT, gdb.TYPE_CODE_CHAR, gdb.TYPE_CODE_BOOL, gdb.TYPE_CODE_ENUM, gdb.TYPE_CODE_PTR)


def reading(value: gdb.Value) -> str:
    try:
        if value.is_optimized_out:
            return "optimized-out"
        # The two tools give the program different environments, so only the nullness of a pointer compares.
        return str(bool(int(value)) if value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR else int(value))
    except gdb.error as error:
        return f"error: {error}"


def locals_here() -> dict[str, str]:
    frame = gdb.selected_frame()
    block, found = frame.block(), dict[str, str]()
    while block:
        for symbol in block:
            if (symbol.is_variable or symbol.is_argument) and symbol.type.strip_typedefs().code in KINDS:
                found.setdefault(symbol.name, reading(symbol.value(frame)))
        block = None if block.function else block.superblock
    return found


gdb.execute(f"break {os.environ['PLACE']}")
gdb.execute("run", to_string=True)
for _ in range(int(os.environ["COUNT"])):
    if not gdb.selected_inferior().pid:
        break
    print("locals", json.dumps(locals_here()))
    gdb.execute("continue", to_string=True)
