"""The record of the last run on a machine with a GPU."""

import json

from gpu_evidence import record


def test_the_hash_follows_the_engine_and_not_its_tests(tmp_path):
    (tmp_path / "engine").mkdir()
    (tmp_path / "engine" / "kernel.cu").write_text("one")
    first = record.sources_hash(tmp_path)
    (tmp_path / "engine" / "kernel_test.cpp").write_text("a test")
    for folder in ("emulator", "examples"):
        (tmp_path / "engine" / folder).mkdir()
        (tmp_path / "engine" / folder / "main.cpp").write_text("not in the program")
    assert record.sources_hash(tmp_path) == first
    (tmp_path / "engine" / "kernel.cu").write_text("two")
    assert record.sources_hash(tmp_path) != first


def test_the_record_keeps_other_steps_and_tells_stale_from_current(tmp_path):
    path = tmp_path / "record.json"
    record.store("speed", {"passed": True, "sources": "old"}, path)
    record.store("huge", {"passed": False, "sources": "new"}, path)
    record.store("goldens", {"passed": True, "sources": "new"}, path)
    steps = json.loads(path.read_text())["steps"]
    names = ("goldens", "speed", "huge", "cublas")
    states = [record.state_of(steps.get(name), "new") for name in names]
    assert states == ["current", "for other sources", "failed", "never run"]
