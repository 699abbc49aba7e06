#!/usr/bin/env python3
"""Measures how many planted faults `diff` and `check` find in a build by any compiler.

    plant_faults.py DWCHECK TARGET REFERENCE [BUILDS [SEED]]

The target must have DWARF 4. Each fault names another register in one entry of its .debug_loc. A fault counts if some
stop then shows a value that the variable has neither just before nor just after.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

Record = dict[str, Any]
FAULTS_PER_BUILD = 8
STEPS_SEARCHED = 20_000
# Two addresses below 16 MB, a length of 1, and one of DW_OP_reg0 to DW_OP_reg15.
REGISTER_ENTRY = re.compile(rb"(?:...\0{5}){2}\x01\0[\x50-\x5f]", re.DOTALL)
REGISTERS = [0x50 + number for number in range(16) if number != 7]


def records(kind: str, *command: object) -> list[Record]:
    words = [*map(str, command), "--format", "json"]
    output = subprocess.run(words, capture_output=True, stdin=subprocess.DEVNULL, check=False).stdout
    return [record for record in map(json.loads, output.splitlines()) if record["type"] == kind]


def blamed(*command: object) -> set[tuple[str, str]]:
    errors = (finding for finding in records("finding", *command) if finding["level"] == "error")
    return {(it.get("function", ""), re.split(r"[.\[-]", it.get("variable", "").lstrip("*"))[0]) for it in errors}


def register_offsets(target: Path) -> list[int]:
    sections = subprocess.check_output(["readelf", "-SW", target], text=True)
    header = re.search(r"\.debug_loc +\w+ +\w+ (\w+) (\w+)", sections)
    if not header:
        sys.exit(f"{target} has no .debug_loc; build it optimized, with DWARF 4")
    start, size = (int(field, 16) for field in header.groups())
    return [entry.end() - 1 for entry in REGISTER_ENTRY.finditer(target.read_bytes(), start, start + size)]


def stop_addresses(target: Path) -> set[int]:
    rows = subprocess.check_output(["readelf", "-W", "--debug-dump=decodedline", target], text=True)
    return {int(address, 16) for address in re.findall(r" [1-9]\d* +0x(\w+) .* x$", rows, re.MULTILINE)}


def shows(dwcheck: str, builds: tuple[Path, Path], function: str, variable: str, stops: set[int]) -> bool:
    options = ["--in", function, "--every-step", "--no-initializers", "--max-steps", STEPS_SEARCHED]
    before, after = (records("observation", dwcheck, build, "var", variable, *options) for build in builds)
    history = [value for value, _ in groupby(seen["value"] for seen in before if seen["state"] == "value")]
    neighbours = {*pairwise(history), *pairwise(reversed(history))}
    for right, shown in zip(before, after, strict=False):
        has_both = right["state"] == shown["state"] == "value" and int(right["pc"], 16) in stops
        if has_both and right["value"] != shown["value"] and (right["value"], shown["value"]) not in neighbours:
            return True
    return False


def main(dwcheck: str, sound: str, reference: str, builds: str = "10", seed: str = "1") -> None:
    target, chance = Path(sound), random.Random(seed)
    offsets, stops = register_offsets(target), stop_addresses(target)
    locations = records("location", dwcheck, target, "locs")
    already_wrong = blamed(dwcheck, target, "diff", reference)
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        faulty = Path(folder) / target.name
        for _ in range(int(builds)):
            image = bytearray(target.read_bytes())
            for offset in chance.sample(offsets, FAULTS_PER_BUILD):
                image[offset] = chance.choice([register for register in REGISTERS if register != image[offset]])
            faulty.write_bytes(image)
            faulty.chmod(0o700)
            pairs = zip(locations, records("location", dwcheck, faulty, "locs"), strict=True)
            changed = {(new["function"], new["variable"]) for old, new in pairs if old != new}
            by_diff, by_check = blamed(dwcheck, faulty, "diff", reference), blamed(dwcheck, faulty, "check")
            for key in sorted(changed - already_wrong):
                if shows(dwcheck, (target, faulty), *key, stops):
                    counts.update(planted=1, diff=key in by_diff, check=key in by_check)
    print(f"{target.name}: of {counts['planted']} faults, diff found {counts['diff']} and check {counts['check']}")


if __name__ == "__main__":
    if not 4 <= len(sys.argv) <= 6:
        sys.exit(__doc__)
    main(*sys.argv[1:])
