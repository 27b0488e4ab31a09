#!/usr/bin/env python3
"""An outside engine whose logits are a hash of the prefix, with faults on request.

It reads no model, so it stands for one that our engine refuses. $TOY_PROMISE is its promise.
"""

import json
import os
import random
import signal
import sys
import time
import zlib

import numpy as np
from safetensors.numpy import save_file

from lockstep.trace import Node, Rows, Trace, write_trace

VOCABULARY = 515
FAULTS = [
    *("none", "drift", "race", "nan", "fused", "fused-race", "late-norm"),
    *("crash", "hang", "chatter", "garbage", "no-trace", "short", "other-tokens", "fails"),
]


def describe():
    return {
        "protocol": int(os.environ.get("TOY_PROTOCOL", 1)),
        "promise": os.environ.get("TOY_PROMISE", "bounded"),
        "facts": {"library": "toy", "version": os.environ.get("TOY_VERSION", "1")},
        "axes": {"engine.fault": FAULTS, "engine.idle": "0", "engine.fusion": ["on", "off"]},
        "switches": {"engine.fusion": "off", "env.TOY_IDLE": "1"},
        "has": os.environ.get("TOY_HAS", "cache tokenizer nodes").split(),
    }


def write_norm(x, scale, file):
    y = scale * x / np.sqrt(np.mean(x.astype(float) ** 2) + 1e-5)
    nodes = [{"name": "norm", "op": "rms_norm", "layer": 0, "epsilon": 1e-5}]
    metadata = {"format": "lockstep-operands", "version": "1", "nodes": json.dumps(nodes)}
    save_file({"norm/x": x[None], "norm/y": y[None].astype(np.float32)}, file, metadata)


class Toy:
    def load(self, request):
        if request["model"].endswith("unreadable"):
            return {"refused": "it is not a toy"}
        self.setup = request["setup"]
        return {"vocabulary": VOCABULARY, "context": 1000}

    def tokenize(self, request):
        return {"tokens": list(request["text"].encode())}

    def start(self, request):
        self.sequences, self.saved, self.watched = {}, {}, request["watched"]

    def truncate(self, request):
        """$TOY_SHORT_BY tokens further back than it is asked, as if to a checkpoint."""
        length = max(request["length"] - int(os.environ.get("TOY_SHORT_BY", "0")), 0)
        del self.sequences[request["sequence"]][length:]
        return {"length": length} if length != request["length"] else None

    def save(self, request):
        self.saved[request["name"]] = list(self.sequences[request["sequence"]])

    def restore(self, request):
        self.sequences[request["sequence"]] = list(self.saved[request["name"]])

    def shift(self, request):
        keep = request["keep"]
        del self.sequences[request["sequence"]][keep : keep + request["discard"]]

    def time(self, request):
        """A token takes as many seconds as it has tokens to look at."""
        for token in request["tokens"]:
            self.sequences.setdefault(token["sequence"], []).append(token["id"])
        return {"seconds": sum(token["position"] + 1 for token in request["tokens"])}

    def evaluate(self, request):
        tokens = request["tokens"]
        hidden = []
        for token in tokens:
            prefix = self.sequences.setdefault(token["sequence"], [])
            assert len(prefix) == token["position"]
            prefix.append(token["id"])
            generator = np.random.default_rng(zlib.crc32(repr(prefix).encode()))
            hidden.append(generator.standard_normal(VOCABULARY, np.float32))
        hidden = np.array(hidden)
        rows = Rows(*np.array([(t["sequence"], t["position"], t["id"]) for t in tokens]).T)
        # Every fault needs five tokens or more.
        fault = self.setup["engine.fault"] if len(tokens) >= 5 else "none"
        errors = {"drift": 1e-6, "race": random.random(), "nan": np.nan}
        if self.setup["engine.fusion"] == "on" and not self.watched:
            errors |= {"fused": 1e-6, "fused-race": random.random()}
        mixed = hidden * np.float32(1 + errors.get(fault, 0))
        if fault == "crash":
            print("the toy broke", file=sys.stderr, flush=True)
            os.kill(os.getpid(), signal.SIGSEGV)
        while fault in ("hang", "chatter"):
            print("still here" if fault == "chatter" else "", end="\n" * (fault == "chatter"))
            sys.stdout.flush()
            time.sleep(0.01)
        if fault == "garbage":
            print("{not JSON", flush=True)
        if fault == "other-tokens":
            rows.id += 1
        for wanted in request["operands"]:
            is_wrong = fault == "late-norm" and tokens[wanted["row"]]["position"] >= 10
            write_norm(hidden[wanted["row"]], 2 if is_wrong else 1, wanted["file"])
        nodes = [Node("embedding", hidden), Node("blk.0.layer_output", mixed, op="mix", layer=0)]
        nodes = nodes if request["nodes"] != "none" else []
        if fault != "no-trace":
            logits = Node("logits", mixed[:, 1:] if fault == "short" else mixed)
            write_trace(Trace(rows, [*nodes, logits]), request["trace"])
        return {"failed": "out of cheese"} if fault == "fails" else None


toy = Toy()
print("A banner, which is no answer.")
for line in sys.stdin:
    request = json.loads(line)
    kind = request["request"]
    answer = describe() if kind == "describe" else getattr(toy, kind)(request)
    print(json.dumps(answer or {}), flush=True)
