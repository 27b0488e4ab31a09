"""The GPU backends on a machine that has none."""

import pytest
from program import CHECK_FAILED, MACHINE_LACKS, complaint, lockstep_json

GPU_BACKENDS = pytest.mark.parametrize("backend", ["cuda", "cublas"])


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def described(backend):
    return next(entry for entry in lockstep_json("info")["backends"] if entry["name"] == backend)


@GPU_BACKENDS
def test_info_says_why(backend):
    entry = described(backend)
    assert not entry["available"]
    causes = ("driver", "GPU") if entry["built"] else ("built without CUDA",)
    assert any(cause in entry["reason"] for cause in causes)


@GPU_BACKENDS
def test_cases_are_skipped_with_that_reason(backend):
    words = ("run", "quick", "--case", "silu/outliers", "--backend")
    results = lockstep_json(*words, f"cpu,{backend}")["results"]
    outcomes = {(r["status"], r.get("reason")) for r in results if r["family"] == backend}
    assert outcomes == {("skipped", described(backend)["reason"])}
    assert lockstep_json(*words, backend, status=CHECK_FAILED)["summary"]["passed"] == 0


@GPU_BACKENDS
def test_asking_for_it_exits_with_3(backend):
    for words in (
        ("run", "--require", backend),
        ("sweep", "-m", "synth:tiny", "--backend", f"cpu,{backend}"),
        ("logits", "-m", "synth:tiny", "--tokens", "1", "--place", f"matmul:{backend}"),
    ):
        assert described(backend)["reason"] in complaint(*words, status=MACHINE_LACKS)
