#!/usr/bin/env python3
"""Halve and double each constant of Tuning in the simulation of faults, and print what changes.

Run it from the project's root. A constant that changes nothing can go.
"""

import argparse
import json
import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path("crates/fleet/src/tuning.rs")
TEST = "cargo test -q -p gpuscale-sim --test faults --"


@dataclass
class Result:
    hours: float
    late_percent: float
    wrong: int


def simulate(command: str, seeds: str, changes: dict[str, float]) -> Result:
    environment = os.environ | {"SEEDS": seeds, "TUNING": json.dumps(changes)}
    arguments = [*command.split(), "--nocapture", "no_fault_shrinks"]
    run = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    totals = re.search(r"with faults: .* ([\d.]+)% late, .* ([\d.]+) GPU-hours", run.stdout)
    if totals is None:
        raise SystemExit(f"the simulation gave no result:\n{run.stderr}")
    return Result(float(totals[2]), float(totals[1]), len(re.findall("^SEEDS=", run.stdout, re.MULTILINE)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the constants; all by default")
    parser.add_argument("--seeds", default="0..200")
    parser.add_argument("--command", default=TEST, help="what runs the test, such as a release build of it")
    options = parser.parse_args()

    usual = simulate(options.command, options.seeds, {})
    print(f"as it is: {usual.hours} GPU-hours, {usual.late_percent}% late, {usual.wrong} wrong")
    for name, value in re.findall(r"^    (\w+): (-?[\d.]+),$", SOURCE.read_text(), re.MULTILINE):
        if options.names and name not in options.names:
            continue
        for factor in (0.5, 2.0):
            result = simulate(options.command, options.seeds, {name: float(value) * factor})
            hours = result.hours / usual.hours - 1
            late = result.late_percent - usual.late_percent
            wrong = result.wrong - usual.wrong
            print(f"{name:20} x{factor}  hours {hours:+7.2%}  late {late:+.3f} points  wrong {wrong:+}", flush=True)


if __name__ == "__main__":
    main()
