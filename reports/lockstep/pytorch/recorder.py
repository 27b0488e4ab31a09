"""Records a trace from a model's module hooks."""

import fnmatch
import functools
import inspect
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lockstep.errors import InputError
from lockstep.pytorch.calls import Call, Tokens
from lockstep.trace import Node, Rows, Trace, row_digests, write_trace

LOGITS = "logits"
USUAL_KEEP = ("blk.*.layer_output", LOGITS)


@dataclass
class _Gathered:
    op: str
    layer: int | None
    numbers: list[int] = field(default_factory=list)
    digests: list[NDArray[np.uint64]] = field(default_factory=list)
    values: list[NDArray[np.float32]] = field(default_factory=list)


class Recorder:
    """What `record` gives. `trace()` has all the calls so far."""

    def __init__(self, model: torch.nn.Module, keep: Sequence[str]) -> None:
        self._model = model
        self._keep = [keep] if isinstance(keep, str) else keep
        self._tokens = Tokens()
        self._call: Call | None = None
        self._occurrences: Counter[str] = Counter()
        self._nodes: dict[str, _Gathered] = {}

    def attach(self, hooks: ExitStack) -> None:
        hooks.enter_context(self._model.register_forward_pre_hook(self._begin, with_kwargs=True))
        layers = _layers_of(self._model)
        for name, module in self._model.named_modules():
            layer = next((n for top, n in layers.items() if f"{name}.".startswith(f"{top}.")), None)
            # These two have Lockstep's names, so that its traces line up with this one.
            node = f"blk.{layer}.layer_output" if name in layers else name or LOGITS
            hook = functools.partial(self._see, node, layer)
            hooks.enter_context(module.register_forward_hook(hook))

    def _begin(self, _: torch.nn.Module, arguments: Any, keywords: Any) -> None:  # noqa: ANN401
        names = inspect.signature(self._model.forward).parameters
        keywords = dict(zip(names, arguments, strict=False)) | keywords
        self._call = self._tokens.add_call(arguments, keywords)
        self._occurrences.clear()

    def _see(
        self, name: str, layer: int | None, module: torch.nn.Module, _: object, output: object
    ) -> None:
        tensor = _first_tensor(output)
        found = self._call.rows(tensor.detach()) if self._call and tensor is not None else None
        if module is self._model:
            self._call = None
        self._occurrences[name] += 1
        if found is None:
            return
        kept = any(fnmatch.fnmatchcase(name, pattern) for pattern in self._keep)
        if self._occurrences[name] > 1:
            name = f"{name}#{self._occurrences[name]}"
        values = found[1].to("cpu", torch.float32).numpy()
        node = self._nodes.setdefault(name, _Gathered(type(module).__name__, layer))
        node.numbers += found[0]
        node.digests.append(row_digests(values))
        if kept:
            node.values.append(values)

    def trace(self) -> Trace:
        rows = np.array(self._tokens.rows, np.int32).reshape(-1, 3)
        if not len(rows) or not self._nodes:
            raise InputError("nothing was recorded: call the model itself, not its forward()")
        lists = {"tokens": list(range(len(rows)))}
        lists["outputs"] = self._nodes[LOGITS].numbers if LOGITS in self._nodes else lists["tokens"]
        nodes = [_node(name, gathered, lists) for name, gathered in self._nodes.items()]
        return Trace(Rows(*rows.T), nodes, Rows(*rows[lists["outputs"]].T), _facts(self._model))


@contextmanager
def record(
    model: torch.nn.Module,
    path: str | os.PathLike[str] | None = None,
    *,
    keep: Sequence[str] = USUAL_KEEP,
) -> Iterator[Recorder]:
    """Records each call of `model` in the block, and at its end writes the trace to `path`.

    Every module gets a digest for each token that is no padding. Those whose names match a pattern
    of `keep` get their values too.
    """
    recorder = Recorder(model, keep)
    with ExitStack() as hooks:
        recorder.attach(hooks)
        yield recorder
    if path is not None:
        write_trace(recorder.trace(), path)


def _node(name: str, gathered: _Gathered, lists: Mapping[str, list[int]]) -> Node:
    """It is absent unless it has a row for each token, or for each output."""
    node = Node(name, op=gathered.op, layer=gathered.layer)
    rows = next((rows for rows, numbers in lists.items() if numbers == gathered.numbers), None)
    if rows:
        node.rows, node.digests = rows, np.concatenate(gathered.digests)
        if len({values.shape[1] for values in gathered.values}) == 1:
            node.values = np.concatenate(gathered.values)
    return node


def _layers_of(model: torch.nn.Module) -> dict[str, int]:
    """The members of the first list of modules, by name."""
    for name, module in model.named_modules():
        if name and isinstance(module, torch.nn.ModuleList):
            return {f"{name}.{index}": index for index in range(len(module))}
    return {}


def _first_tensor(output: object) -> torch.Tensor | None:
    if isinstance(output, Mapping):
        output = output.get(LOGITS, tuple(output.values()))
    if isinstance(output, tuple | list):
        return next((value for value in output if isinstance(value, torch.Tensor)), None)
    return output if isinstance(output, torch.Tensor) else None


def _facts(model: torch.nn.Module) -> dict[str, str]:
    setup = f"torch {torch.__version__}, {torch.get_num_threads()} threads"
    facts = {"model": getattr(model, "name_or_path", "") or type(model).__name__}
    if (parameter := next(model.parameters(), None)) is not None:
        names = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}
        facts["type"] = names.get(parameter.dtype, str(parameter.dtype))
        setup += f", on {parameter.device}"
    return facts | {"setup": setup, "library": "PyTorch"}
