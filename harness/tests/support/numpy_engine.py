#!/usr/bin/env python3
"""An outside engine in numpy, for Llama and Qwen files, with a precision and a fault on request.

$ACCESS is what it shows: `nodes` (the default), `layers` or `logits`. $DECLARES is the precision
that it declares, if any. A fault lies in `engine.layer`, from `engine.position` on, in evaluations
of `engine.tokens` tokens or more.
$FAULT plants one at every batch size, as a broken upgrade would.
"""

import json
import os
import sys

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import gguf
import numpy as np
from safetensors.numpy import save_file

F32 = np.float32
ACCESS = os.environ.get("ACCESS", "nodes")
HAS = {"nodes": ["nodes", "operands"], "layers": ["nodes"], "logits": []}
AXES = {
    "engine.precision": ["f32", "f16", "bf16", "int8", "int8-rows"],
    "engine.output": ["logits", "log-probabilities", "bf16"],
    "engine.fault": "none",
    "engine.layer": "0",
    "engine.position": "0",
    "engine.tokens": "2",
    "engine.size": "0.1",
    "engine.fusion": ["on", "off"],
}


def bf16(x):
    bits = np.ascontiguousarray(x, F32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(F32)


def f16(x):
    return x.astype(np.float16).astype(F32)


def int8(x, *, by_row):
    blocks = x.reshape(-1, x.shape[-1] if by_row else 32)
    step = np.abs(blocks).max(1, keepdims=True) / F32(127)
    return (np.nan_to_num(np.round(blocks / step)) * (step if by_row else f16(step))).reshape(
        x.shape
    )


def softmax(scores):
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def save(path, kind, nodes, tensors):
    metadata = {"format": f"lockstep-{kind}", "version": "1", "nodes": json.dumps(nodes)}
    save_file({name: np.ascontiguousarray(t) for name, t in tensors.items()}, path, metadata)


class Engine:
    def load(self, request):
        reader = gguf.GGUFReader(request["model"])
        self.fields = reader.fields
        self.architecture = self.fields["general.architecture"].contents()
        self.setup = {axis[len("engine.") :]: value for axis, value in request["setup"].items()}
        if "FAULT" in os.environ:
            self.setup |= {"fault": os.environ["FAULT"], "tokens": 1}
        self.stored = {"f16": f16, "bf16": bf16}.get(self.setup["precision"], lambda x: x)
        self.weights = {
            t.name: self.stored(np.array(gguf.quants.dequantize(t.data, t.tensor_type), F32))
            for t in reader.tensors
        }
        self.quantised = {t.name for t in reader.tensors if t.tensor_type.name[0] == "Q"}
        self.cached = f16 if request["kv_type"] == "f16" else lambda x: x
        declared = {"precision": os.environ["DECLARES"]} if "DECLARES" in os.environ else {}
        return {"vocabulary": len(self.weights["token_embd.weight"])} | declared

    def key(self, name, usual=0):
        field = self.fields.get(f"{self.architecture}.{name}")
        return field.contents() if field else usual

    def has(self, fault, *, in_any_layer=False):
        """Whether each token of this evaluation has the fault."""
        planted = (
            self.setup["fault"] == fault
            and (in_any_layer or self.layer == int(self.setup["layer"]))
            and len(self.positions) >= int(self.setup["tokens"])
        )
        return planted & (self.positions >= int(self.setup["position"]))

    def note(self, name, y, entry=None, /, **parts):
        """`entry` and `parts` give the operands of a row."""
        y = self.stored(y.astype(F32))
        name = name if self.layer is None else f"blk.{self.layer}.{name}"
        self.nodes.append(({"name": name, "rows": "tokens", "layer": self.layer}, y))
        for row, (entries, tensors) in self.operands.items() if entry else ():
            layer = {} if self.layer is None else {"layer": self.layer}
            entries.append({"name": name, **entry(row), **layer})
            for part, values in {"y": y, **parts}.items():
                tensors[f"{name}/{part}"] = np.atleast_2d(values[row]).astype(F32)
        return y

    def weight(self, name):
        return name if self.layer is None else f"blk.{self.layer}.{name}"

    def rounded(self, x, name):
        precision = self.setup["precision"]
        rounds = precision.startswith("int8") and name in self.quantised
        return int8(x, by_row=precision == "int8-rows") if rounds else x

    def linear(self, x, role):
        name = self.weight(f"{role}.weight")
        y = self.rounded(x, name) @ self.weights[name].T
        size = F32(self.setup["size"])
        if role == "ffn_down":
            y[self.has("scale")] *= 1 + size
            y[self.has("fused-scale") & (self.setup["fusion"] == "on")] *= 1 + size
            y[self.has("one-token") & self.is_planted_position] /= 2
            y[self.has("unwatched") & (not self.is_watched)] = 0
            y[self.has("token-zero") & (self.ids == 0)] /= 2
            y[self.has("one-column"), 77] = 0
            y[self.has("lost-tail")] -= (x[:, -7:] @ self.weights[name][:, -7:].T)[
                self.has("lost-tail")
            ]
            y[self.has("overflow"), 5] = np.inf
            y[self.has("race")] *= F32(1 + 1e-2 * np.random.default_rng().random())
        elif role == "attn_v":
            y[self.has("stride")] = np.roll(y, 1, 1)[self.has("stride")]
        elif self.layer is None:
            y[self.has("one-logit", in_any_layer=True), 200] = 0
        y = self.note(role, y, lambda _: {"op": "matmul", "weight": name}, x=x)
        bias = self.weights.get(self.weight(f"{role}.bias"))
        return y if bias is None else self.stored(y + bias)

    def norm(self, x, role):
        epsilon = self.key("attention.layer_norm_rms_epsilon")
        squares = (x * x).mean(-1, keepdims=True)
        if role == "ffn_norm":
            squares[self.has("epsilon")] += F32(0.25) * squares.mean()
        y = x / np.sqrt(squares + F32(epsilon))
        y = self.note(role, y, lambda _: {"op": "rms_norm", "epsilon": epsilon}, x=x)
        return self.stored(y * self.weights[self.weight(f"{role}.weight")])

    def turned(self, x, positions, *, base=None, other_style=False):
        half = x.shape[-1] // 2
        angles = np.outer(
            positions, (base or self.key("rope.freq_base")) ** (-np.arange(half) / half)
        )
        cos, sin = np.cos(angles).astype(F32)[:, None], np.sin(angles).astype(F32)[:, None]
        adjacent = self.architecture.startswith("llama") != other_style
        i, j = np.s_[::2, 1::2] if adjacent else np.s_[:half, half:]
        y = np.empty_like(x)
        y[..., i], y[..., j] = x[..., i] * cos - x[..., j] * sin, x[..., i] * sin + x[..., j] * cos
        return y

    def rope(self, x, role):
        base = self.key("rope.freq_base")
        y = self.turned(x, self.positions)
        for fault, positions, options in (
            ("rope-base", self.positions, {"base": base / 4}),
            ("rope-style", self.positions, {"other_style": True}),
            ("bf16-positions", bf16(self.positions), {}),
            ("follows-context", self.positions / (4 if self.context > 256 else 1), {}),
        ):
            if self.has(fault).any():
                y[self.has(fault)] = self.turned(x, positions, **options)[self.has(fault)]
        style = "adjacent" if self.architecture.startswith("llama") else "half_split"
        keys = {"op": "rope", "base": base, "style": style}
        return self.note(role, y, lambda row: keys | {"position": int(self.positions[row])}, x=x)

    def visible(self, cells, row):
        window = self.key("attention.sliding_window") or 1 << 30
        if self.has("window")[row]:
            window += 1
        if self.has("window-in-chunks")[row]:
            window += self.positions[row] - self.positions.min()
        stale = [-cells[0]] if self.has("dead-cell")[row] else []
        return np.stack(stale + cells[-window:], 2)

    def attention(self, h):
        width = len(self.weights[self.weight("attn_q.weight")]) // self.key("attention.head_count")
        q, k, v = (self.linear(h, f"attn_{part}").reshape(len(h), -1, width) for part in "qkv")
        if self.architecture.startswith("qwen3"):
            q, k = self.norm(q, "attn_q_norm"), self.norm(k, "attn_k_norm")
        q, k = self.rope(q, "rope_q"), self.rope(k, "rope_k")
        y, keys, values, scale = np.empty_like(q), {}, {}, width**-0.5
        for row, sequence in enumerate(self.sequences):
            cells = self.state.setdefault(sequence, {}).setdefault(self.layer, [])
            cells.append(self.cached(np.stack([k[row], v[row]])))
            keys[row], values[row] = seen = self.visible(cells, row)
            seen = seen[:, ::-1] if self.has("heads")[row] else seen
            scores = q[row].reshape(seen.shape[1], -1, width) @ seen[0].transpose(0, 2, 1)
            weights = self.stored(softmax(self.stored(scores * F32(scale))))
            y[row] = (weights @ seen[1]).reshape(-1, width)
        y[self.has("nan"), 0] = np.nan
        entry = {"op": "attention", "scale": scale}
        y = self.note("attention", y, lambda _: entry, x=q, keys=keys, values=values)
        return self.linear(y.reshape(len(h), -1), "attn_output")

    def gated(self, gate, up):
        y = gate / (1 + np.exp(-gate)) * up
        y[self.has("activation")] = (gate / (1 + np.exp(-1.702 * gate)) * up)[
            self.has("activation")
        ]
        return self.note("swiglu", y, lambda _: {"op": "swiglu"}, x=gate, other=up)

    def experts(self, h):
        logits = self.linear(h, "ffn_gate_inp")
        scores = self.stored(softmax(logits))
        ranking = np.argsort(-scores, 1, kind="stable")
        wrong = self.has("wrong-expert") | self.has("rare-expert") & (self.positions % 8 == 0)
        ranking[wrong, 0] = ranking[wrong, -1]
        chosen = ranking[:, : self.key("expert_used_count")]
        self.note("route", chosen, lambda _: {"op": "route"}, x=scores)
        shares = np.take_along_axis(scores, chosen, 1)
        shares /= np.where(self.has("unnormalised")[:, None], 1, shares.sum(1, keepdims=True))
        shares[self.has("raw-router")] = np.take_along_axis(logits, chosen, 1)[
            self.has("raw-router")
        ]

        def product(x, role):
            name = self.weight(f"ffn_{role}_exps.weight")
            y = np.einsum("tci,tcoi->tco", self.rounded(x, name), self.weights[name][chosen])
            keys = {"op": "expert_matmul", "weight": name}
            first = {"x": x[:, 0], "y": self.stored(y[:, 0])}
            return self.note(role, y, lambda row: keys | {"expert": int(chosen[row, 0])}, **first)

        x = np.repeat(h[:, None], chosen.shape[1], 1)
        y = product(self.gated(product(x, "gate"), product(x, "up")), "down")
        return self.note("expert_sum", (y * shares[..., None]).sum(1))

    def forward(self, ids):
        self.ids, self.is_planted_position = ids, self.positions == int(self.setup["position"])
        self.layer = 0
        ids = ids ^ (self.has("wrong-id") & self.is_planted_position)
        x = self.weights["token_embd.weight"][ids]
        for layer in range(self.key("block_count")):
            self.layer = layer
            x = self.note("residual", x + self.attention(self.norm(x, "attn_norm")))
            h = self.norm(x, "ffn_norm")
            if self.key("expert_count"):
                y = self.experts(h)
            else:
                y = self.gated(self.linear(h, "ffn_gate"), self.linear(h, "ffn_up"))
                y = self.linear(y, "ffn_down")
            x = self.note("layer_output", x + y, lambda _: {"op": "add"}, x=x, other=y)
        self.layer = None
        head = "output" if "output.weight" in self.weights else "token_embd"
        logits = self.linear(self.norm(x, "output_norm"), head).copy()
        logits[self.has("zeros", in_any_layer=True)] = 0
        late = self.has("other-token", in_any_layer=True)
        logits[late] = np.roll(logits, 1, 0)[late]
        logits[self.has("one-row", in_any_layer=True) & self.is_planted_position] *= -1
        if not self.is_watched:
            logits[self.has("unwatched-row", in_any_layer=True) & self.is_planted_position] *= -1
        for row in np.flatnonzero(self.has("swapped-top", in_any_layer=True)):
            top = np.argsort(logits[row])[-2:]
            logits[row, top] = logits[row, top[::-1]]
        forms = {"log-probabilities": lambda x: np.log(softmax(x)), "bf16": bf16}
        return forms.get(self.setup["output"], np.asarray)(logits)

    def evaluate(self, request):
        columns = {
            key: np.array([t[key] for t in request["tokens"]]) for key in request["tokens"][0]
        }
        self.sequences, self.positions = columns["sequence"], columns["position"]
        self.nodes = []
        self.is_watched = request["nodes"] != "none" or bool(request["operands"])
        self.operands = {wanted["row"]: ([], {}) for wanted in request["operands"]}
        logits = self.forward(columns["id"])
        level = "layers" if ACCESS == "layers" and request["nodes"] == "all" else request["nodes"]
        nodes = [
            (node, y)
            for node, y in self.nodes
            if level == "all" or (level == "layers" and node["name"].endswith("layer_output"))
        ]
        outputs = columns.pop("output")
        if outputs.any():
            nodes.append(({"name": "logits", "rows": "outputs"}, logits[outputs]))
        tensors = {f"values/{node['name']}": y.reshape(len(y), -1) for node, y in nodes}
        for name, column in columns.items():
            tensors[f"tokens/{name}"] = column.astype(np.int32)
            tensors[f"outputs/{name}"] = column.astype(np.int32)[outputs]
        save(request["trace"], "trace", [node for node, _ in nodes], tensors)
        for wanted in request["operands"]:
            save(wanted["file"], "operands", *self.operands[wanted["row"]])

    def start(self, request):
        self.state, self.saved, self.context = {}, {}, request["context"] * request["sequences"]

    def truncate(self, request):
        for cells in self.state.get(request["sequence"], {}).values():
            del cells[request["length"] :]

    def save(self, request):
        state = self.state[request["sequence"]]
        self.saved[request["name"]] = {layer: list(cells) for layer, cells in state.items()}

    def restore(self, request):
        state = {layer: list(cells) for layer, cells in self.saved[request["name"]].items()}
        cells = state[int(self.setup["layer"])]
        if self.setup["fault"] == "stale-restore" and len(cells) > int(self.setup["position"]):
            cells[int(self.setup["position"])] = -cells[0]
        self.state[request["sequence"]] = state

    def shift(self, request):
        keep, discard = request["keep"], request["discard"]
        for layer, cells in self.state[request["sequence"]].items():
            del cells[keep : keep + discard]
            fault = self.setup["fault"] if layer == int(self.setup["layer"]) else None
            turn = {"unshifted": 0, "overshifted": -discard - 1}.get(fault, -discard)
            for index, (key, value) in enumerate(cells[keep:], keep):
                cells[index] = self.cached(np.stack([self.turned(key[None], [turn])[0], value]))

    def describe(self, _request):
        return {
            "protocol": 1,
            "promise": os.environ.get("PROMISE", "bounded"),
            "facts": {"library": "numpy engine", "version": os.environ.get("VERSION", "1")},
            "axes": AXES,
            "switches": {"engine.fusion": "off"},
            "needs": ["gguf"],
            "has": ["cache", *HAS[ACCESS]],
        }


if __name__ == "__main__":
    np.seterr(all="ignore")
    engine = Engine()
    for line in sys.stdin:
        asked = json.loads(line)
        print(json.dumps(getattr(engine, asked["request"])(asked) or {}), flush=True)
