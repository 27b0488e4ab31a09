"""ci/nightly: the driver, and the lanes as far as they run in seconds."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from program import BAD_INPUT, CHECK_FAILED, HELD, PROGRAM, ROOT
from waiting import is_running, wait_until

from lanes import __main__ as driver
from lanes import floats, sanitizers

ONE_CASE = "add/row"


def nightly(*words, status=HELD):
    command = [ROOT / "ci" / "nightly", "--out", "out", "--history", "history", *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def drive(monkeypatch, lanes, *words):
    """The exit status and the summary, with these lanes in place of ours."""
    monkeypatch.setattr(driver, "LANES", lanes)
    return driver.main(["--out", "out", *words]), Path("out/summary.md").read_text()


def printing(text, check):
    def work(lane):
        Path("text").write_text(text)
        lane.check("cat", "cat", Path("text").absolute())
        check(lane)

    return work


def test_lanes_are_listed_and_chosen():
    listed = dict(line.split(maxsplit=1) for line in nightly("--list").stdout.splitlines())
    assert {"night", "seeds", "address", "thread", "every-float"} <= listed.keys()
    assert "None" not in listed.values()
    assert json.loads(nightly("--json", "--skip", "night").stdout) == list(listed)[1:]
    assert json.loads(nightly("thread", "--json", "seeds").stdout) == ["thread", "seeds"]
    assert '"other" is not one of night' in nightly("other", status=BAD_INPUT).stderr
    assert "no lane" in nightly("seeds", "--skip", "seeds", status=BAD_INPUT).stderr
    assert not Path("out").exists()


def test_no_kind_of_failure_stops_the_other_lanes(monkeypatch, tmp_path):
    def fails(lane):
        lane.check("the first", "sh", "-c", "echo '``` <b>'; exit 4")
        lane.check("the second", "sh", "-c", "kill -KILL $$")
        lane.need("the third", "false")
        lane.note("never reached")

    pid = tmp_path / "pid"
    lanes = {
        "fails": fails,
        "hangs": lambda lane: lane.check("", "sh", "-c", f"sleep 600 & echo $! >{pid}; wait"),
        "lacks": lambda lane: lane.check("", "no-such-program"),
        "holds": lambda lane: shutil.copy("out/summary.md", "meanwhile.md"),
    }
    status, summary = drive(monkeypatch, lanes, "--timeout", "2")
    assert status == CHECK_FAILED
    outcomes = re.findall(r"^\| \w+ \| (FAILED|passed) ", summary, re.MULTILINE)
    assert outcomes == ["FAILED", "FAILED", "FAILED", "passed"]
    assert "the first: exit status 4\nthe second: signal 9\nthe third: exit status 1\n" in summary
    assert "never reached" not in summary
    assert "\n````\n$ sh -c" in summary
    assert "not done within 2 s" in summary
    assert "no-such-program" in Path("out/lacks.log").read_text()
    assert "| holds | not finished |" in Path("meanwhile.md").read_text()
    wait_until(lambda: not is_running(int(pid.read_text())), "the end of the hung command", 10)


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("exp, ulps, over 4294967296 floats: 0.894 at 0x1p+2\n", HELD),
        ("exp, ulps, over 4206629 floats: 0.84 at 0x1p+2\n", CHECK_FAILED),
        ("[  PASSED  ] 0 tests.\n", CHECK_FAILED),
    ],
)
def test_a_sample_does_not_pass_for_every_float(monkeypatch, output, status):
    assert drive(monkeypatch, {"floats": printing(output, floats.check_walks)})[0] == status


@pytest.mark.parametrize(
    ("flag", "fault", "report"),
    [
        ("address", "((volatile char*)__builtin_malloc(1))[count] = 0", "heap-buffer-overflow"),
        ("undefined", "count += __INT_MAX__", "signed integer overflow"),
    ],
)
def test_a_sanitizer_report_fails_its_lane_whatever_the_exit_status(
    monkeypatch, tmp_path, flag, fault, report
):
    Path("fault.c").write_text(f"int main(int count, char** words) {{ {fault}; return count; }}")
    subprocess.run(["cc", f"-fsanitize={flag}", "fault.c", "-o", "fault"], check=True)

    def work(lane):
        lane.can(*sanitizers.launcher(lane), str(tmp_path / "fault"))
        sanitizers.check_reports(lane)

    status, summary = drive(monkeypatch, {"sanitized": work})
    assert status == CHECK_FAILED
    assert report in summary.partition("The end of")[0]


def test_seeds_are_fresh_and_the_printed_command_replays_them(monkeypatch, without_pages):
    words = f'"$@" --case {ONE_CASE} --backend cpu --batch 1'
    Path("lockstep").write_text(f"#!/bin/sh\nexec {shlex.quote(str(PROGRAM))} {words}\n")
    Path("lockstep").chmod(0o755)
    monkeypatch.setenv("LOCKSTEP_PROGRAM", "lockstep")

    def digests():
        reports = [json.loads(path.read_text()) for path in Path("out").glob("*/*/results.json")]
        return {report["seed"]: report["results"][0]["digest"] for report in reports}

    nightly("seeds")
    first = digests()
    assert len(set(first.values())) == 3
    (replay,) = re.findall("replay with `ci/nightly (.*)`", Path("out/summary.md").read_text())
    nightly("seeds")
    assert not digests().keys() & first.keys()
    nightly(*replay.split())
    assert digests() == first


def test_the_night_joins_its_history_and_the_summary(monkeypatch, without_pages):
    monkeypatch.setenv("LOCKSTEP_PROGRAM", str(PROGRAM))
    nightly("night", "--", "--case", ONE_CASE, "--backend", "cpu", "--batch", "1")
    assert len(list(Path("history").glob("[!.]*/changes.json"))) == 1
    assert Path("out/night/summary.md").read_text() in Path("out/summary.md").read_text()
    nightly("night", "--", "--case", "no such case", status=CHECK_FAILED)
    assert "lockstep nightly: exit status 2" in Path("out/summary.md").read_text()
