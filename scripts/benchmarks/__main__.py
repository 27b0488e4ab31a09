"""Times Lockstep against llama.cpp on the same files, and prints the tables as Markdown."""

import argparse
import json
import os
import sys
from pathlib import Path

import processes
from benchmarks.programs import ROOT, BenchmarkError
from benchmarks.runner import FORCED_ISAS, Runner
from benchmarks.tables import TABLES

UNAVAILABLE = 3
INTERRUPTED = 130


def table_name(word: str) -> str:
    if word not in TABLES:
        raise argparse.ArgumentTypeError(f'"{word}" is not one of {", ".join(TABLES)}')
    return word


def positive(word: str) -> int:
    if not word.isdecimal() or int(word) == 0:
        raise argparse.ArgumentTypeError(f'expected a positive integer, got "{word}"')
    return int(word)


def path(word: str) -> Path:
    return Path(word).absolute()


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    add, names = parser.add_argument, ", ".join(TABLES)
    program = os.environ.get("LOCKSTEP_PROGRAM") or str(ROOT / "build" / "lockstep")
    add("tables", nargs="*", type=table_name, metavar="TABLE", help=f"{names} (default: all)")
    add("--gpu", action="store_true", help="time `cuda`, at the 7B shape")
    add("--threads", type=positive, default=2, help="on both sides (default: 2)")
    add("--rounds", type=positive, default=3, help="runs of each side, for a median (default: 3)")
    add("--shape", help="a synthetic model in place of the usual ones, such as 1b")
    add("--peer", type=path, help="your llama.cpp, as for `lockstep adapter`")
    for isa, name in FORCED_ISAS.items():
        add(f"--{isa}-peer", type=path, help=f"the same for the rows that are held to {name}")
    add("--quantiser", type=path, help="your llama-quantize, which makes the Q4_K_M files")
    add("--program", type=path, default=path(program), help="default: build/lockstep")
    add("--work", type=path, default=ROOT / "build-benchmark", help="for models and runs.json")
    return parser.parse_intermixed_args(words)


def print_table(name: str, runner: Runner) -> None:
    print(f"{TABLES[name].__doc__}:\n")
    for index, cells in enumerate(TABLES[name](runner)):
        print(f"| {' | '.join(cells)} |", flush=True)
        if index == 0:
            print("|---|" + "--:|" * (len(cells) - 1))
        (runner.folder / "runs.json").write_text(json.dumps(runner.records, indent=1))
    print()


def main(words: list[str]) -> None:
    options = parse_arguments(words)
    options.work.mkdir(parents=True, exist_ok=True)
    runner = Runner(options)
    for name in options.tables or TABLES:
        print_table(name, runner)
    reports = [record["reported"] for record in runner.records]
    setups = [report["setup"] for report in reports if "plan" in report]
    isas = {word for setup in setups for word in setup.split(",") if word.startswith("isa=")}
    if isas:
        print(f"Lockstep ran with {' and '.join(sorted(isas))}.")
    for name, facts in runner.peers.items():
        print(f"llama.cpp for {name}: {facts}.")


if __name__ == "__main__":
    processes.raise_on_stop_signals()
    try:
        main(sys.argv[1:])
    except (BenchmarkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(UNAVAILABLE)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
