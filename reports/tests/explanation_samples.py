"""Builders for explanation.json documents, and for summation trees of known shapes."""

import random

ROLES = [
    *("attn_norm", "attn_norm_scale", "attn_q", "attn_k", "attn_v", "rope_q", "rope_k"),
    *("cache_k", "cache_v", "attention", "attn_output", "attn_residual", "ffn_norm"),
    *("ffn_gate", "ffn_up", "ffn_gated", "ffn_down", "layer_output"),
]
PRODUCTS = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
KERNELS = {"a": "blas/sgemv", "b": "blas/sgemm"}


class Tree:
    """Each method adds the given nodes in one way, and returns the node of their sum."""

    def __init__(self, terms):
        self.terms = terms
        self.additions = []

    def add(self, *nodes):
        self.additions.append(list(nodes))
        return self.terms + len(self.additions) - 1

    def sequential(self, nodes, fused=1):
        total = nodes[0] if fused == 1 else self.add(*nodes[:fused])
        for start in range(fused, len(nodes), fused):
            total = self.add(total, *nodes[start : start + fused])
        return total

    def pairwise(self, nodes):
        while len(nodes) > 1:
            pairs = [nodes[start : start + 2] for start in range(0, len(nodes), 2)]
            nodes = [self.sequential(pair) for pair in pairs]
        return nodes[0]

    def interleaved(self, nodes, lanes):
        sums = [self.sequential(nodes[lane::lanes]) for lane in range(lanes)]
        while len(sums) > 1:
            half = len(sums) // 2
            sums = [self.add(sums[lane], sums[half + lane]) for lane in range(half)]
        return sums[0]

    def panels(self, nodes, size, lanes=1):
        starts = range(0, len(nodes), size)
        return self.sequential([self.interleaved(nodes[at : at + size], lanes) for at in starts])


def order(shape, terms, **sizes):
    tree = Tree(terms)
    getattr(tree, shape)(range(terms), **sizes)
    words = ", ".join([shape, *(f"{name} {size}" for name, size in sizes.items())])
    return {"words": words, "known": True, "confirmed": True} | vars(tree)


def unknown_order(words="not known: the sum is wider than float32"):
    return {"words": words, "known": False, "confirmed": False, "terms": 576, "additions": []}


def spot(node="blk.0.attn_q", layer=0, **more):
    return {"node": node, "op": "matmul", "layer": layer, "sequence": 0, "position": 2} | more


def step(node, layer, relative, own=0):
    last = node.endswith("layer_output")
    return {"node": node, "layer": layer, "layer_output": last, "relative": relative, "own": own}


def growth(layers=30):
    noise = random.Random(1)
    steps = [step("token_embd", None, 0), step("rope_table", None, 0)]
    for layer in range(layers):
        for index, role in enumerate(ROLES):
            own = 2e-7 * noise.lognormvariate(0, 0.3) if role in PRODUCTS else 0
            spread = 0.1 if role == "layer_output" else 0.5
            relative = 4e-7 * (1 + layer) ** 0.8 * noise.lognormvariate(0, spread)
            untouched = layer == 0 and index < 2
            steps.append(step(f"blk.{layer}.{role}", layer, 0 if untouched else relative, own))
    return [*steps, step("output_norm", None, 5e-6), step("logits", None, 3e-6, 1e-7)]


def side(batch, **more):
    return {
        "setup": {"backend": "blas", "batch": batch, "threads": 2},
        "promise": "bounded",
        "facts": {"library": "OpenBLAS", "version": "0.3.21"},
        "runs": 3,
        "odd_runs": 0,
        "node_runs": 60,
        "odd_node_runs": 0,
        "seconds": 4 / batch**0.5,
    } | more


def source(role, layers):
    return {
        "name": role,
        "role": role,
        "op": "matmul",
        "layers": layers,
        "nodes": len(layers) or 1,
        "kind": "rounding",
        "relative": 4.1e-7,
        "kernels": KERNELS,
        "errors": {"a": 1.1e-7, "b": 3.2e-7},
    }


def trial_side(batch):
    return {
        "setup": f"backend=blas,batch={batch},place=matmul:cpu",
        "seconds_before": 2.0,
        "seconds_after": 2.5,
        "error_before": 3e-7,
        "error_after": 1e-7,
    }


def identical(**more):
    """Only the keys that are always there."""
    return {
        "format": 1,
        "command": "explain",
        "environment": {"lockstep": "0.1.0", "cores": 2, "date": "2025-01-02T03:04:05Z"},
        "verdict": "identical",
        "passed": True,
        "headline": "Both setups give the same bits.",
        "findings": [],
        "subject": {"name": "smollm2-135m-f32", "tokens": 128},
        "a": side(1),
        "b": side(16),
        "first": None,
        "axes": [],
        "sources": [],
        "inheritors": 0,
        "growth": [],
        "cure": None,
    } | more


def rounding(**more):
    """Every part that a harmless difference can have."""
    flip = {
        "sequence": 0,
        "position": 41,
        "a": {"token": 260, "text": " the", "margin": 1.9e-6},
        "b": {"token": 198, "text": "\n", "margin": 3.8e-6},
    }
    parts = {
        "verdict": "rounding",
        "headline": "Batch size changes the order in which OpenBLAS adds; both sides are sound.",
        "findings": [
            {"label": "Axis", "lines": ["batch: the bits change between 1 and 2"]},
            {"label": "First", "lines": ["blk.0.attn_q, position 2", "  A  blas/sgemv"]},
        ],
        "first": spot(inputs=["f32[576, 576]", "f32[16, 576]"], output="f32[16, 576]")
        | {"kernels": KERNELS},
        "axes": [
            {"axis": "batch", "a": 1, "b": 16, "matters": True, "boundary": [1, 2]},
            {"axis": "isa", "a": "avx2", "b": "scalar", "matters": False},
        ],
        "sources": [source("attn_q", [*range(12), 14, 29]), source("logits", [])],
        "inheritors": 329,
        "nearer": "a",
        "growth": growth(),
        "range": {"largest": 31200.0, "node": "blk.11.ffn_down", "f16_headroom": 2.1},
        "logits": {"rows": 128, "relative": 3e-6, "kl_mean": 2e-11, "kl_max": 4e-10}
        | {"flips": [flip]},
        "orders": {
            "node": "blk.0.attn_q",
            "a": order("interleaved", 576, lanes=16),
            "b": order("panels", 576, size=192),
        },
        "cure": "backend=blas,batch=16,place=matmul:cpu",
        "trial": {"place": "matmul:cpu", "nodes": 211, "works": True, "kl_mean": 1e-11}
        | {"a": trial_side(1), "b": trial_side(16)},
        "reproducer": {
            "files": ["case.json", "blas_call.c"],
            "command": "lockstep run case.json",
            "shows": True,
            "holds_weights": False,
        },
    }
    return identical(**parts | more)


def bug():
    """A fault in layer 12, which overflows in layer 20."""
    steps = growth()
    fault = [entry["node"] for entry in steps].index("blk.12.ffn_down")
    overflow = [entry["node"] for entry in steps].index("blk.20.ffn_up")
    for entry in steps[fault:overflow]:
        entry["relative"] *= 1e4
    for entry in steps[overflow:]:
        entry["relative"] = None
    steps[fault]["own"] = 0.03
    content = rounding(verdict="bug", passed=False, growth=steps)
    content["fault"] = spot("blk.12.ffn_down", 12, sides=["b"], complaint="310 times its bound")
    content["range"]["first_non_finite"] = spot("blk.20.ffn_up", 20, sides=["a", "b"])
    content["logits"] |= {"relative": None, "kl_mean": None, "kl_max": None}
    content["sources"][0] |= {"kind": "bug", "relative": None, "errors": {"a": 1e-7, "b": None}}
    return content
