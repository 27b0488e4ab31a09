#!/usr/bin/env python3
"""`transformers` as an engine for Lockstep; see docs/reference/protocol.md.

lockstep sweep -m hf:OWNER/NAME --engine exec:harness/adapters/transformers_engine.py -b 1,64 -c 64

The `python3` on the path needs `pip install '.[torch]' transformers`.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from lockstep.trace import Node, Rows, Trace, write_trace

PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
DESCRIPTION = {
    "protocol": 1,
    "promise": "bounded",
    "facts": {"library": "transformers", "version": transformers.__version__},
    "axes": {"threads": "", "engine.dtype": list(PRECISIONS), "engine.device": "cpu"},
    "has": ["nodes"],
}


def logits_of(model: Any, ids: list[int], batch: int) -> torch.Tensor:  # noqa: ANN401
    """`batch` tokens at a time, through the model's own cache."""
    pieces, cache = [], None
    for piece in torch.split(torch.tensor([ids], device=model.device), batch, dim=1):
        output = model(piece, past_key_values=cache, use_cache=True)
        pieces.append(output.logits[0].float().cpu())
        cache = output.past_key_values
    return torch.cat(pieces)


def watch_layers(model: Any) -> list[list[torch.Tensor]]:  # noqa: ANN401
    """Gives a list for each layer, to which every call of that layer adds its output."""
    count = model.config.get_text_config().num_hidden_layers
    stacks = [m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == count]
    outputs: list[list[torch.Tensor]] = []
    for layer in stacks[0] if stacks else []:
        outputs.append([])

        def keep(_layer: object, _inputs: object, y: Any, kept: Any = outputs[-1]) -> None:  # noqa: ANN401
            kept.append((y[0] if isinstance(y, tuple) else y)[0].float().cpu())

        layer.register_forward_hook(keep)
    return outputs


@torch.no_grad()
def main() -> None:
    for request in map(json.loads, sys.stdin):
        answer: dict[str, Any] = {}
        if request["request"] == "describe":
            answer = DESCRIPTION
        elif request["request"] == "load" and not Path(request["model"]).is_dir():
            answer = {"refused": "this engine reads only Hugging Face folders"}
        elif request["request"] == "load":
            torch.set_num_threads(int(request["setup"]["threads"]))
            model = transformers.AutoModelForCausalLM.from_pretrained(
                request["model"], dtype=request["setup"]["engine.dtype"]
            ).to(request["setup"]["engine.device"])
            layers = watch_layers(model)
            precision = PRECISIONS[request["setup"]["engine.dtype"]]
            answer = {"vocabulary": model.config.vocab_size, "precision": precision}
        elif request["request"] == "start":
            batch = request["batch"]
        elif request["request"] == "evaluate":
            tokens = sorted(
                (row["sequence"], row["position"], row["id"]) for row in request["tokens"]
            )
            rows = Rows(*np.array(tokens).T)
            sequences = [rows.id[rows.sequence == n].tolist() for n in np.unique(rows.sequence)]
            logits = torch.cat([logits_of(model, ids, batch) for ids in sequences])
            nodes = [
                Node(f"blk.{index}.layer_output", torch.cat(outputs).numpy(), layer=index)
                for index, outputs in enumerate(layers if request["nodes"] != "none" else [])
            ]
            write_trace(Trace(rows, [*nodes, Node("logits", logits.numpy())]), request["trace"])
            for outputs in layers:
                outputs.clear()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
