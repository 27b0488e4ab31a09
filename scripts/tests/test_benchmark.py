"""scripts/benchmark, on a tiny model. It times things, so no test here judges a speed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from program import BAD_INPUT, HELD, MACHINE_LACKS, PROGRAM, ROOT


def benchmark(*words, status=HELD):
    script = [ROOT / "scripts" / "benchmark", "--program", PROGRAM, "--work", "work"]
    done = subprocess.run([*script, "--shape", "tiny", *words], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_a_row_has_our_median_and_that_of_the_peers_better_setting(llama_prefix):
    printed = benchmark("sequences", "loading", "--threads", "1", "--peer", llama_prefix).stdout
    runs = json.loads(Path("work/runs.json").read_text())
    eight = [run["reported"] for run in runs if "--sequences 8" in " ".join(run["arguments"])]
    assert [run["setup"].count("flash-attention=on") for run in eight] == [0, 1, 0, 1, 0] * 3
    assert [run["setup"].count("kv-unified=on") for run in eight] == [0, 0, 0, 1, 1] * 3
    ours, *theirs = (sorted(run["tg"] for run in eight[side::5])[1] for side in range(5))
    (row,) = re.findall(r"^\| 8 \| (\S+) \| (\S+) \| (\S+) \|$", printed, re.MULTILINE)
    cells = [float(cell.replace(",", "")) for cell in row]
    assert cells[:2] == pytest.approx([ours, max(theirs)], abs=0.5)
    assert cells[2] == pytest.approx(ours / max(theirs), abs=0.005)
    assert "| TINY, Q4_K_M |" in printed
    assert re.search(r"^llama.cpp for native: ggml .*, with .*, on ", printed, re.MULTILINE)


def test_each_lesser_instruction_set_has_its_rows_and_its_own_peer(llama_prefix, info):
    peers = [f"--{name}={llama_prefix}" for name in ("peer", "avx2-peer", "avxvnni-peer")]
    benchmark("everyday", "--rounds", "1", "--threads", "1", *peers)
    runs = json.loads(Path("work/runs.json").read_text())
    isas = [re.search(r"isa=(\w+)", run["reported"]["setup"])[1] for run in runs[::3]]
    builds = [re.search(r"/llama-(\w+) ", " ".join(run["arguments"]))[1] for run in runs[1::3]]
    *lesser, best = info["isas"]
    held = {(isa, isa) for isa in lesser if isa in ("avx2", "avxvnni")}
    assert set(zip(isas, builds, strict=True)) == {(best, "native"), *held}


def test_a_programs_peak_is_not_that_of_the_benchmark_itself():
    script = """
import sys
from benchmarks.programs import run
b"x" * (400 << 20)
print(run(sys.executable, "-c", "b'x' * (100 << 20)").peak_bytes >> 20)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "scripts")
    assert 100 <= int(printed) < 200


def test_a_gpus_peak_is_the_most_that_the_driver_counted_beyond_the_start(monkeypatch):
    Path("nvidia-smi").write_text(f"#!/bin/sh\ncat '{Path.cwd()}/used'\n")
    Path("nvidia-smi").chmod(0o755)
    Path("used").write_text("7\n100\n")
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "scripts"))
    program = "for n in 900 300; do echo 7 $n >next; mv next used; sleep 1; done"
    script = (
        f"from benchmarks import gpu_memory; print(gpu_memory.run_watched('sh', '-c', {program!r}))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert f"peak_bytes={800 << 20})" in printed


def test_what_is_wrong_is_named():
    assert "is not one of everyday" in benchmark("other", status=BAD_INPUT).stderr
    assert "llama.h" in benchmark("batches", "--peer", ".", status=MACHINE_LACKS).stderr
