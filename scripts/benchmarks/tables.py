"""What is measured. Each table yields its head, and then its rows."""

import json
import statistics
from collections.abc import Callable, Iterator

from benchmarks import memory
from benchmarks.models import Model
from benchmarks.programs import BenchmarkError, run
from benchmarks.runner import FORCED_ISAS, Comparison, Runner, Workload

Table = Iterator[list[str]]

PREFILL = ["prefill", "llama.cpp", "ratio"]
DECODING = ["decoding", "llama.cpp", "ratio"]
MIB = 1 << 20


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


def _speeds(comparison: Comparison, key: str) -> list[str]:
    ours, theirs = comparison.ours.speed(key), comparison.peer_speed(key)
    return [_number(ours), _number(theirs), f"{ours / theirs:.2f}"]


def _usual(runner: Runner) -> Model:
    return runner.model("7b" if runner.gpu else "135m", "q4_0")


def _models(runner: Runner) -> list[Model]:
    if runner.gpu:
        return [runner.model("7b", weights) for weights in ("q4_0", "q8_0", "q4_k_m")]
    small = [runner.model("135m", weights) for weights in ("q4_0", "q8_0", "f16")]
    return [*small, runner.model("1b", "q4_k_m")]


def _planned_bytes(comparison: Comparison, part: str) -> int:
    return sum(device[part] for device in comparison.ours.reported("plan")[0]["devices"].values())


def _op_cases(runner: Runner, name: str, cases: list[dict[str, object]]) -> str:
    path = runner.folder / f"{name}.json"
    path.write_text(json.dumps({"format": 1, "setups": {"batch": "all"}, "cases": cases}))
    return str(path)


def _bandwidth(runner: Runner, size: int) -> float:
    if not runner.gpu:
        return memory.read_bandwidth(size, runner.threads)
    cases = _op_cases(runner, "copy", [{"op": "silu"}])
    return float(json.loads(runner.bench(cases, "--backend", "cuda").output)["copy"])


def _isas(runner: Runner) -> list[str]:
    return list(json.loads(run(runner.program, "info", "--json").output)["isas"])


def everyday(runner: Runner) -> Table:
    """512 tokens of prefill and 128 of decoding, in tokens a second"""
    yield ["model", *PREFILL, *DECODING, "of the limit"]
    below_best = [] if runner.gpu else _isas(runner)[:-1]
    for isa in [None, *(isa for isa in FORCED_ISAS if isa in below_best)]:
        for model in _models(runner):
            comparison = runner.compare(Workload(model, isa=isa))
            weights = _planned_bytes(comparison, "weights")
            share = comparison.ours.speed("tg") * weights / _bandwidth(runner, weights)
            name = f"{model}, {FORCED_ISAS[isa]}" if isa else str(model)
            yield [name, *_speeds(comparison, "pp"), *_speeds(comparison, "tg"), f"{share:.0%}"]


def batches(runner: Runner) -> Table:
    """256 tokens of prefill in small batches, in tokens a second"""
    yield [f"{_usual(runner)}, batch", *PREFILL]
    for batch in (2, 4, 8, 9, 16, 32, 64):
        workload = Workload(_usual(runner), ("-p", 256, "-n", 0, "--batch", batch))
        yield [str(batch), *_speeds(runner.compare(workload), "pp")]


def sequences(runner: Runner) -> Table:
    """Sequences that decode 32 tokens together, in tokens a second of all"""
    yield [f"{_usual(runner)}, sequences", *DECODING]
    for count in (8, 32):
        workload = Workload(_usual(runner), ("-p", 0, "-n", 32, "--sequences", count))
        yield [str(count), *_speeds(runner.compare(workload), "tg")]


def depths(runner: Runner) -> Table:
    """512 tokens of prefill and 128 of decoding on top of a filled cache, in tokens a second"""
    yield [f"{_usual(runner)}, depth", *PREFILL, *DECODING]
    for depth in (4096, 16384):
        comparison = runner.compare(Workload(_usual(runner), ("--depth", depth), long=True))
        yield [f"{depth:,}", *_speeds(comparison, "pp"), *_speeds(comparison, "tg")]


def threads(runner: Runner) -> Table:
    """The same work by number of threads, in tokens a second"""
    yield [f"{_usual(runner)}, threads", *PREFILL, *DECODING]
    for count in (1 << power for power in range(runner.threads.bit_length())):
        comparison = runner.compare(Workload(_usual(runner), ("--threads", count)))
        yield [str(count), *_speeds(comparison, "pp"), *_speeds(comparison, "tg")]


def loading(runner: Runner) -> Table:
    """Seconds to start and decode two tokens, and peak memory in MiB (with --gpu, the GPU's)"""
    yield ["model", "seconds", "llama.cpp", "peak", "llama.cpp", "planned", "peak over planned"]
    for model in _models(runner):
        start = runner.compare(Workload(model, ("-p", 0, "-n", 1)))
        # Decoding keeps a GPU's memory in use for long enough to be sampled.
        flags = ("-n", 256 if runner.gpu else 0)
        prefill = runner.compare(Workload(model, flags, long=True, watched=runner.gpu))
        seconds = (start.ours.seconds(), min(runs.seconds() for runs in start.theirs))
        peak, planned = prefill.ours.peak_bytes(), _planned_bytes(prefill, "bytes")
        if peak < _planned_bytes(prefill, "weights"):
            raise BenchmarkError(f"the peak of {model} was missed: it is below the weights")
        sizes = (peak, min(runs.peak_bytes() for runs in prefill.theirs), planned)
        cells = [f"{each:.2f}" for each in seconds] + [f"{size / MIB:,.0f}" for size in sizes]
        yield [str(model), *cells, f"{peak / planned:.2f}"]


def _cores(runner: Runner) -> list[tuple[str, ...]]:
    """OpenBLAS takes its slowest kernels on a processor that is newer than itself."""
    if runner.gpu:
        return [()]
    isas = _isas(runner)
    forced = {"avx2": "haswell", "avx512": "skylakex"}
    return [(), *(("--blas-core", core) for isa, core in forced.items() if isa in isas)]


def floats(runner: Runner) -> Table:
    """The exact product of F32 weights against the library's, in GFLOP/s"""
    backends = ("cuda", "cublas") if runner.gpu else ("cpu", "blas")
    yield ["rows x width x tokens", *backends, "ratio"]
    sizes = [(1536, 576, 512), (576, 1536, 512)]
    sizes += [(4096, 4096, tokens) for tokens in (512, 128, 32, 16, 1)]
    cases: list[dict[str, object]] = [
        {
            "name": f"{rows}x{width}x{tokens}",
            "op": "matmul",
            "parameters": {"type": "f32", "rows": rows, "width": width},
            "tokens": tokens,
        }
        for rows, width, tokens in sizes
    ]
    path = _op_cases(runner, "floats", cases)
    shared = (path, "--threads", str(runner.threads), "--repetitions", "5", "--backend")
    sides = [(*shared, backends[0]), *((*shared, backends[1], *core) for core in _cores(runner))]
    timed = [runs.reported("ops") for runs in runner.interleaved(sides, runner.rounds)]
    for index, (rows, width, tokens) in enumerate(sizes):
        ours, *others = [statistics.median(ops[index]["seconds"] for ops in side) for side in timed]
        speeds = [_number(2 * rows * width * tokens / each / 1e9) for each in (ours, min(others))]
        yield [f"{rows} x {width} x {tokens}", *speeds, f"{min(others) / ours:.2f}"]


# A table's docstring is its caption.
TABLES: dict[str, Callable[[Runner], Table]] = {
    table.__name__: table
    for table in (everyday, batches, sequences, depths, threads, loading, floats)
}
