"""Reads and writes traces, in the layout that docs/reference/traces.md gives.

An engine of any kind can be compared with Lockstep, or with itself, by writing one.
"""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from lockstep.documents import Count, FormatError, expected, parse_json, validate
from lockstep.errors import InputError
from lockstep.files import write_atomically

FORMAT = "lockstep-trace"
VERSION = 1

_COLUMNS = ("sequence", "position", "id")
_MOST_AXES = 4
# Digests are computed this many values at a time, since each takes several 64-bit temporaries.
_BLOCK = 1 << 18

_Tensors = dict[str, NDArray[Any]]


@dataclass(eq=False)
class Rows:
    """The token that each row stands for, as three arrays of one length."""

    sequence: NDArray[np.integer[Any]]
    position: NDArray[np.integer[Any]]
    id: NDArray[np.integer[Any]]

    @classmethod
    def of_sequence(cls, ids: ArrayLike, sequence: int = 0, start: int = 0) -> "Rows":
        """Consecutive tokens of one sequence, the first at position `start`."""
        tokens = np.asarray(ids)
        return cls(np.full(len(tokens), sequence), start + np.arange(len(tokens)), tokens)

    def __len__(self) -> int:
        return len(self.id)


@dataclass(frozen=True)
class Kernel:
    """It served the rows from `first_row` up to the next kernel's."""

    name: str
    first_row: int = 0


@dataclass(eq=False)
class Node:
    """A node with neither values nor digests is absent: the run never had its values."""

    name: str
    values: NDArray[np.floating[Any]] | None = None
    digests: NDArray[np.uint64] | None = None
    rows: str = "tokens"
    """Or "outputs": which of the trace's two lists its rows follow."""
    op: str = ""
    layer: int | None = None
    shape: tuple[int, ...] = ()
    """Of one token's values; empty if it is not known."""
    kernels: tuple[Kernel, ...] = ()


@dataclass(eq=False)
class Trace:
    tokens: Rows
    nodes: Sequence[Node]
    """Each after those that it reads."""
    outputs: Rows | None = None
    facts: dict[str, str] = field(default_factory=dict)

    def node(self, name: str) -> Node:
        return {node.name: node for node in self.nodes}[name]

    def rows_of(self, node: Node) -> Rows:
        if node.rows == "tokens":
            return self.tokens
        if self.outputs is None:
            raise ValueError(f"node {node.name} has a row for each output, but none are listed")
        return self.outputs


def row_digests(values: ArrayLike) -> NDArray[np.uint64]:
    """One digest for each index of the first axis, as docs/numerics.md defines it."""
    floats = _float32(values)
    rows = floats.reshape(len(floats), int(np.prod(floats.shape[1:])))
    width = rows.shape[1]
    indices = np.arange(1, width + 1, dtype=np.uint64) << np.uint64(32)
    digests = np.empty(len(rows), np.uint64)
    step = max(_BLOCK // max(width, 1), 1)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        bits = np.where(np.isnan(block), np.uint32(0x7FC00000), block.view(np.uint32))
        digests[start : start + step] = _mix(indices | bits).sum(axis=1, dtype=np.uint64)
    return digests


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """Raises InputError for a bad file. Digests that it leaves out are computed from the values."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
        # The header first: a model that was named by mistake may not fit in memory.
        _check_format(metadata)
        return _parse(metadata, safetensors.numpy.load_file(path))
    # TypeError is numpy's word for a dtype that it lacks, such as bfloat16.
    except (OSError, TypeError, ValueError, RecursionError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: {error}") from error


def write_trace(trace: Trace, path: str | os.PathLike[str]) -> None:
    """Writes atomically. Raises InputError for a trace that a reader would refuse."""
    try:
        metadata, tensors = _lay_out(trace)
        # Reading it back checks it, and yields the digests that a plain reader could not compute.
        for node in _parse(metadata, dict(tensors)).nodes:
            if node.digests is not None:
                tensors[f"digests/{node.name}"] = node.digests
        write_atomically(Path(path), safetensors.numpy.save(tensors, metadata))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from error


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def _float32(values: ArrayLike) -> NDArray[np.float32]:
    """Widens, and never rounds: that would hide the very differences that a trace is for."""
    array = np.asarray(values)
    if not np.can_cast(array.dtype, np.float32):
        raise ValueError(f"values of type {array.dtype} do not fit float32; round them first")
    return np.ascontiguousarray(array, np.float32)


def _int32(name: str, numbers: ArrayLike) -> NDArray[np.int32]:
    narrowed = np.ascontiguousarray(np.asarray(numbers).astype(np.int32))
    if not np.array_equal(narrowed, numbers):
        raise ValueError(f"{name}: expected a list of 32-bit integers")
    return narrowed


def _lay_out(trace: Trace) -> tuple[dict[str, str], _Tensors]:
    tensors: _Tensors = {}
    for kind, rows in (("tokens", trace.tokens), ("outputs", trace.outputs)):
        for column in _COLUMNS if rows is not None else ():
            tensors[f"{kind}/{column}"] = _int32(f"{kind}/{column}", getattr(rows, column))
    descriptions = []
    for node in trace.nodes:
        shape = node.shape
        if node.values is not None:
            values = tensors[f"values/{node.name}"] = _float32(node.values)
            shape = shape or values.shape[1:]
        if node.digests is not None:
            tensors[f"digests/{node.name}"] = np.ascontiguousarray(node.digests)
        description = {key: getattr(node, key) for key in ("name", "op", "layer", "rows")}
        kernels = [asdict(kernel) for kernel in node.kernels]
        descriptions.append({**description, "shape": shape, "kernels": kernels})
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "facts": json.dumps(trace.facts),
        "nodes": json.dumps(descriptions),
    }
    return metadata, tensors


def _check_format(metadata: dict[str, str]) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(f'not a trace: its metadata lacks "format": "{FORMAT}"')
    if metadata.get("version") != str(VERSION):
        wanted = f'"{VERSION}", the version that this Lockstep reads'
        raise ValueError(f"version: {expected(wanted, metadata.get('version'))}")


@dataclass(frozen=True)
class _KernelEntry:
    name: str
    first_row: Count


@dataclass(frozen=True)
class _NodeEntry:
    """A node as the file's metadata describes it."""

    name: str
    rows: Literal["tokens", "outputs"]
    op: str = ""
    layer: Count | None = None
    shape: tuple[Count, ...] = ()
    kernels: tuple[_KernelEntry, ...] = ()

    def __post_init__(self) -> None:
        if not self.name:
            raise FormatError(f"name: {expected('a name', self.name)}")
        if len(self.shape) >= _MOST_AXES or 0 in self.shape:
            wanted = f"at most {_MOST_AXES - 1} positive extents"
            raise FormatError(f"shape: {expected(wanted, self.shape)}")

    def node(self) -> Node:
        kernels = tuple(Kernel(kernel.name, kernel.first_row) for kernel in self.kernels)
        return Node(
            self.name,
            rows=self.rows,
            op=self.op,
            layer=self.layer,
            shape=self.shape,
            kernels=kernels,
        )


@dataclass(frozen=True)
class _Metadata:
    """The entries of the metadata that hold JSON."""

    nodes: tuple[_NodeEntry, ...]
    facts: dict[str, str] = field(default_factory=dict)


def _parse(metadata: dict[str, str], tensors: _Tensors) -> Trace:
    """Takes each tensor out of `tensors`, so that strays are left over."""
    parsed = {key: parse_json(metadata[key]) for key in ("nodes", "facts") if key in metadata}
    described = validate(_Metadata, parsed)
    nodes = tuple(entry.node() for entry in described.nodes)
    trace = Trace(_take_rows(tensors, "tokens"), nodes, facts=described.facts)
    if any(f"outputs/{column}" in tensors for column in _COLUMNS):
        trace.outputs = _take_rows(tensors, "outputs")
        if not set(_listed(trace.outputs)) <= set(_listed(trace.tokens)):
            raise ValueError("outputs: not all of them are among the tokens")
    for name, count in Counter(node.name for node in trace.nodes).items():
        if count > 1:
            raise ValueError(f"node {name} appears twice")
    for node in trace.nodes:
        rows = len(trace.rows_of(node))
        starts = [*(kernel.first_row for kernel in node.kernels), rows]
        if starts != sorted(starts):
            raise ValueError(f"node {node.name}: its kernels do not follow its rows in order")
        _take_numbers(tensors, node, rows)
    if tensors:
        raise ValueError(f"tensor {min(tensors)} is not the digests or values of a listed node")
    return trace


def _listed(rows: Rows) -> list[tuple[int, int, int]]:
    return list(zip(rows.sequence.tolist(), rows.position.tolist(), rows.id.tolist(), strict=True))


def _take(tensors: _Tensors, name: str, dtype: str, shape: tuple[int, ...]) -> NDArray[Any]:
    if name not in tensors:
        raise ValueError(f"tensor {name} is missing")
    tensor = tensors.pop(name)
    if tensor.dtype != dtype or tensor.shape != shape:
        found = f"{tensor.dtype}{list(tensor.shape)}"
        raise ValueError(f"tensor {name}: expected {dtype}{list(shape)}, got {found}")
    return tensor


def _take_rows(tensors: _Tensors, kind: str) -> Rows:
    length = np.size(tensors.get(f"{kind}/sequence", ()))
    rows = Rows(*(_take(tensors, f"{kind}/{column}", "int32", (length,)) for column in _COLUMNS))
    seen = set()
    for sequence, position, token in _listed(rows):
        if min(sequence, position, token) < 0:
            raise ValueError(f"{kind}: a sequence, position or id is negative")
        if (sequence, position) in seen:
            raise ValueError(f"{kind}: sequence {sequence}, position {position} appears twice")
        seen.add((sequence, position))
    return rows


def _take_numbers(tensors: _Tensors, node: Node, rows: int) -> None:
    if f"digests/{node.name}" in tensors:
        node.digests = _take(tensors, f"digests/{node.name}", "uint64", (rows,))
    name = f"values/{node.name}"
    if name not in tensors:
        return
    node.shape = node.shape or tensors[name].shape[1:]
    if not 0 < len(node.shape) < _MOST_AXES or 0 in node.shape:
        raise ValueError(f"tensor {name}: expected 2 to {_MOST_AXES} axes, and values in each row")
    node.values = _take(tensors, name, "float32", (rows, *node.shape))
    digests = row_digests(node.values)
    if node.digests is not None and not np.array_equal(node.digests, digests):
        raise ValueError(f"node {node.name}: its digests are not those of its values")
    node.digests = digests
