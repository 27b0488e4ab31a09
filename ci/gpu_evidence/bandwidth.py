"""The step that times the backward ops which memory bounds, beside PyTorch's."""

import json
import time
from collections.abc import Callable

import torch

from gpu_evidence.program import ROOT, Json, Program, expect

FILE = ROOT / "cases" / "examples" / "bandwidth.json"
CALLS = 20
LEAST_SHARE = 0.5

Call = Callable[[], object]


def _normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda")


def _backward(forward: Callable[[torch.Tensor], torch.Tensor], *shape: int) -> Call:
    """What autograd runs for the gradient of one op's input."""
    x = _normal(*shape).requires_grad_()
    y = forward(x)
    gradient = torch.randn_like(y)
    return lambda: torch.autograd.grad(y, x, gradient, retain_graph=True)


def _rope(tokens: int, heads: int, width: int) -> Call:
    """PyTorch has no such op, so this is how `transformers` composes it."""
    cos, sin = _normal(2, tokens, 1, width)

    def turn(x: torch.Tensor) -> torch.Tensor:
        first, second = x.chunk(2, -1)
        turned: torch.Tensor = x * cos + torch.cat((-second, first), -1) * sin
        return turned

    return _backward(turn, tokens, heads, width)


def _counterpart(case: Json) -> Call:
    """With the case's shapes."""
    functional, sizes, tokens = torch.nn.functional, case["parameters"], case["tokens"]
    width, heads = sizes["width"], sizes.get("heads", 1)
    named = torch.randint(sizes.get("rows", width), (tokens,), device="cuda")
    if sizes.get("indices") == "skewed":
        named[::2] = sizes["rows"] - 1 - named[::2] % 8

    def lookup() -> Call:
        return _backward(lambda table: functional.embedding(named, table), sizes["rows"], width)

    def loss(logits: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, named, reduction="none")

    def summed(axis: int, *shape: int) -> Call:
        terms = _normal(*shape)
        return lambda: terms.sum(axis)

    def forward_loss() -> Call:
        logits = _normal(tokens, width)
        return lambda: loss(logits)

    makers: dict[str, Callable[[], Call]] = {
        "softmax_back": lambda: _backward(lambda x: x.softmax(-1), tokens, heads, width),
        "rms_norm_back": lambda: _backward(
            lambda x: functional.rms_norm(x, [width]), tokens, width
        ),
        "silu_back": lambda: _backward(functional.silu, tokens, width),
        "rope_back": lambda: _rope(tokens, heads, width),
        "broadcast_back/row": lambda: summed(0, tokens, width),
        "broadcast_back/groups": lambda: summed(
            2, tokens, sizes["kv_heads"], heads // sizes["kv_heads"], width
        ),
        "broadcast_back/column": lambda: summed(1, tokens, width),
        "get_rows_back/even": lookup,
        "get_rows_back/skewed": lookup,
        "cross_entropy": forward_loss,
        "cross_entropy_back": lambda: _backward(loss, tokens, width),
    }
    return makers[case["name"]]()


def _seconds(call: Call) -> float:
    for _ in range(3):
        call()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / CALLS


def bandwidth(program: Program) -> Json:
    """Each reaches half of a copy's bandwidth, counting every operand and the output once."""
    words = ["bench", str(FILE), "--backend", "cuda", "-r", str(CALLS)]
    ours = program.ask("bandwidth", words)
    cases = {case["name"]: case for case in json.loads(FILE.read_text())["cases"]}
    facts: Json = {"copy_gb_s": round(ours["copy"] / 1e9), "torch": torch.__version__}
    for row in ours["ops"]:
        facts[row["case"]] = {"ms": round(1e3 * row["seconds"], 3), "share": round(row["share"], 2)}
        if torch.cuda.is_available():
            theirs = _seconds(_counterpart(cases[row["case"]]))
            facts[row["case"]]["torch_ms"] = round(1e3 * theirs, 3)
    slow = [row["case"] for row in ours["ops"] if not row["share"] >= LEAST_SHARE]
    expect(not slow, f"{', '.join(slow)} stay below half of a copy's bandwidth: {facts}")
    return facts
