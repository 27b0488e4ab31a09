"""scripts/processes.py: what it reports of a command, and that it leaves no process behind."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from program import ROOT
from waiting import is_running, wait_until

import processes

STARTS_A_SLEEPER = "sleep 600 & echo $! >next; mv next pid"


def sleeper_runs():
    return is_running(int(Path("pid").read_text()))


@pytest.mark.parametrize("timeout", [None, 60])
def test_the_status_is_the_commands_own(timeout):
    assert processes.run(["sh", "-c", "exit $CODE"], env={"CODE": "4"}, timeout=timeout).status == 4
    assert processes.run(["sh", "-c", "kill -KILL $$"], timeout=timeout).status == -signal.SIGKILL


def test_what_a_command_leaves_running_is_ended():
    assert processes.run(["sh", "-c", STARTS_A_SLEEPER]).status == 0
    assert not sleeper_runs()


def test_a_time_out_ends_even_a_group_that_ignores_the_request(monkeypatch):
    monkeypatch.setattr(processes, "_GRACE_SECONDS", 0.2)
    with pytest.raises(TimeoutError):
        processes.run(["sh", "-c", f"trap '' TERM; {STARTS_A_SLEEPER}; wait"], timeout=2)
    wait_until(lambda: not sleeper_runs(), "the end of the group", 10)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=["term", "hup"])
def test_a_signal_to_the_caller_ends_the_group(monkeypatch, number):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "scripts"))
    script = f"""
import processes, signal
signal.signal({int(number)}, signal.SIG_DFL)
processes.raise_on_stop_signals()
processes.run(["sh", "-c", "{STARTS_A_SLEEPER}; wait"])
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as caller:
        wait_until(Path("pid").exists, "the command")
        caller.send_signal(number)
        assert b"KeyboardInterrupt" in caller.communicate(timeout=60)[1]
    assert not sleeper_runs()
