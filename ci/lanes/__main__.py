"""Runs Lockstep's own night, lane by lane. Words after -- go to `lockstep nightly`."""

import argparse
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import processes
from lanes import arm, emulated, floats, fuzz, sanitizers, suites, summary, toolkits
from lanes.lane import ROOT, Lane

# A lane's docstring is its line in --list.
LANES: dict[str, Callable[[Lane], None]] = {
    "night": suites.night,
    "seeds": suites.seeds,
    "address": sanitizers.address,
    "thread": sanitizers.thread,
    "every-float": floats.every_float,
    "arm": arm.arm,
    "emulated": emulated.emulated,
    "toolkits": toolkits.toolkits,
    "fuzz": fuzz.fuzz,
}

INTERRUPTED = 130


def lane_name(word: str) -> str:
    if word not in LANES:
        raise argparse.ArgumentTypeError(f'"{word}" is not one of {", ".join(LANES)}')
    return word


def folder(word: str) -> Path:
    return Path(word).absolute()


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/nightly", description=__doc__)
    add, home = parser.add_argument, ROOT / "build-nightly"
    add("lanes", nargs="*", type=lane_name, metavar="LANE", help="default: all")
    add("--skip", action="append", type=lane_name, default=[], metavar="LANE", help="may repeat")
    add("--list", action="store_true", help="only say what the lanes do")
    add("--json", action="store_true", help="only print their names, for a CI matrix")
    add("--out", type=folder, default=home / "latest", help="for logs, reports and summary.md")
    add("--history", type=folder, default=home / "history", help="the earlier nights")
    add("--seed", action="append", type=int, help="in place of the fresh seeds; may repeat")
    add("--timeout", type=float, default=4 * 3600, help="seconds for each lane (default: 4 hours)")
    add("--fuzz-seconds", type=int, default=60, help="for each parser (default: 60)")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="compilers at a time")
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:end], argparse.Namespace(night=words[end + 1 :]))
    chosen = dict.fromkeys(options.lanes or LANES)
    options.lanes = [name for name in chosen if name not in options.skip]
    if not options.lanes:
        parser.error("no lane is left to run")
    return options


def run(options: argparse.Namespace) -> int:
    lanes = [Lane(name, options) for name in options.lanes]
    options.out.mkdir(parents=True, exist_ok=True)
    page = options.out / "summary.md"
    for lane in lanes:
        # Written ahead, so that a run that is killed leaves a true summary.
        page.write_text(summary.markdown(lanes))
        print(f"{lane.name}: started; its log is {lane.log}", flush=True)
        lane.carry_out(LANES[lane.name])
        print(f"{lane.name}: {summary.outcome(lane)} in {lane.seconds:.0f} s", flush=True)
        for failure in lane.failures:
            print(f"  {failure}", flush=True)
    page.write_text(summary.markdown(lanes))
    print(f"Summary: {page}")
    return 1 if any(lane.failures for lane in lanes) else 0


def main(words: list[str]) -> int:
    options = parse_arguments(words)
    if options.json:
        print(json.dumps(options.lanes))
    elif options.list:
        for name in options.lanes:
            print(f"{name:14}{LANES[name].__doc__}")
    else:
        return run(options)
    return 0


if __name__ == "__main__":
    processes.raise_on_stop_signals()
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
