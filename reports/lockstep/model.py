"""Lockstep's exact engine as a Python object. The work is done by `lockstep serve`."""

import fcntl
import json
import operator
import os
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Any, BinaryIO, NoReturn, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from lockstep.errors import InputError
from lockstep.launcher import program_for_library

Tokens = Iterable[SupportsIndex]

# The buffer keeps so many bytes between calls.
_KEPT_BYTES = 1 << 28


def _flag(name: str, value: object) -> str:
    if isinstance(value, bool):
        value = "on" if value else "off"
    if not isinstance(value, str | int | np.integer):
        raise TypeError(f"{name}: expected a string, an integer or a bool, got {value!r}")
    return f"--{name.replace('_', '-')}={value}"


def _flags(name: str | os.PathLike[str], options: Mapping[str, object]) -> list[str]:
    for option in options.keys() & {"model", "output", "help"}:
        raise TypeError(f"{option} is no option of a Model")
    paths = {key: os.fspath(path) for key, path in options.items() if isinstance(path, os.PathLike)}
    return [_flag(*option) for option in {"model": os.fspath(name), **options, **paths}.items()]


def _expect_ordered(values: object, expected: str) -> None:
    """A tokenizer's whole answer is a mapping, and would pass for the list of its keys."""
    if isinstance(values, Mapping | Set):
        raise TypeError(f"expected {expected}, got {type(values).__name__}")


def _ids(tokens: Tokens) -> list[int]:
    expected = "one sequence of integer token ids"
    if isinstance(tokens, str | bytes | bytearray):
        raise TypeError("expected token ids, got text; tokenize() gives its ids")
    _expect_ordered(tokens, expected)
    if getattr(tokens, "ndim", 1) != 1:
        raise TypeError(f"expected {expected}, got the shape {tuple(getattr(tokens, 'shape', ()))}")
    try:
        values = tokens.tolist() if hasattr(tokens, "tolist") else list(tokens)
        if any(isinstance(value, bool) for value in values):
            raise TypeError("these are bools")
        return [operator.index(value) for value in values]
    except TypeError as error:
        raise TypeError(f"expected {expected}: {error}") from None


def _memory_file(name: str) -> BinaryIO:
    """Never in the place of a standard stream, which the program may have closed."""
    with os.fdopen(os.memfd_create(name), "rb") as file:
        return os.fdopen(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3), "rb", buffering=0)


def _stop(
    process: "subprocess.Popen[bytes]", files: list[BinaryIO], lock: "threading.RLock", owner: int
) -> None:
    if os.getpid() == owner:
        process.kill()  # That ends any call, which holds the lock.
        with lock, process:
            for file in files:
                file.close()


class Model:
    """A model that stays loaded. On `cpu` and `cuda` its results have the same bits everywhere.

    `name` is a GGUF file, a Hugging Face folder, "hf:OWNER/NAME" or "synth:NAME". The options are
    the flags of `lockstep logits`, as in `Model(name, type="q8_0", backend="cuda", threads=4)`.
    A bad name, option or input raises ValueError, and what the machine lacks RuntimeError.
    """

    vocabulary: int
    """The number of tokens."""
    context: int
    """The longest sequence."""
    setup: str
    """The backend and its choices that are in effect."""

    def __init__(self, name: str | os.PathLike[str], **options: str | int | bool) -> None:
        flags = _flags(name, options)
        program = program_for_library()
        self._buffer, self._messages = _memory_file("arrays"), _memory_file("messages")
        self._read_messages = 0
        self._owner = os.getpid()
        self._lock = threading.RLock()
        self._process = subprocess.Popen(
            [program, "serve", f"--output=/dev/fd/{self._buffer.fileno()}", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            pass_fds=[self._buffer.fileno()],
            env={"LOCKSTEP_PYTHON": sys.executable, **os.environ},
            start_new_session=True,  # Ctrl-C between two calls leaves the model loaded.
        )
        self._finalizer = weakref.finalize(
            self, _stop, self._process, [self._buffer, self._messages], self._lock, self._owner
        )
        described = self._exchange(None)
        self.vocabulary, self.context = described["vocabulary"], described["context"]
        self.setup = described["setup"]

    def tokenize(self, text: str) -> NDArray[np.int32]:
        """The ids of a text, with the special tokens that the model asks for."""
        if not isinstance(text, str):
            raise TypeError(f"expected a string, got {type(text).__name__}")
        with self._turn():
            answer = self._exchange({"request": "tokenize", "input": text})
        return np.array(answer["tokens"], np.int32)

    def logits(self, ids: Tokens) -> NDArray[np.float32]:
        """`[len(ids), vocabulary]`. Row i is what the model expects after `ids[: i + 1]`."""
        return self._array("logits", _ids(ids))

    def logprobs(self, ids: Tokens) -> NDArray[np.float64]:
        """`[len(ids) - 1]`: the log-probability of each token after the first, in nats."""
        return self._array("logprobs", _ids(ids))

    def embed(self, texts: Iterable[str | Tokens]) -> NDArray[np.float32]:
        """`[len(texts), width]`, from an embedding model. An input is a text, or its ids."""
        if isinstance(texts, str):
            raise TypeError("expected a list of texts, got one string; write embed([text])")
        _expect_ordered(texts, "a list of texts")
        return self._array(
            "embed", [text if isinstance(text, str) else _ids(text) for text in texts]
        )

    def close(self) -> None:
        """Frees the model. So does the end of a `with` block, or of its last reference."""
        self._finalizer()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be copied or pickled; make one in each process")

    @contextmanager
    def _turn(self) -> Iterator[None]:
        if os.getpid() != self._owner:
            raise RuntimeError("a Model serves only the process that made it; make another here")
        with self._lock:
            if not self._finalizer.alive:
                raise RuntimeError("this Model has been closed, or its engine has ended")
            yield

    def _array(self, request: str, value: object) -> NDArray[Any]:
        with self._turn():
            answer = self._exchange({"request": request, "input": value}, callers=2)
            array = np.empty(answer["shape"], answer["dtype"])
            with open(self._buffer.fileno(), "rb", closefd=False) as file:
                file.seek(0)
                if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                    raise RuntimeError("the engine's answer is cut short")
                os.ftruncate(file.fileno(), min(file.seek(0, os.SEEK_END), _KEPT_BYTES))
        return array

    def _exchange(self, request: dict[str, object] | None, callers: int = 1) -> dict[str, Any]:
        """`callers` are the frames between this one and the user's."""
        line = b"" if request is None else json.dumps(request, ensure_ascii=False).encode() + b"\n"
        try:
            answer = self._send(line)
            messages = self._new_messages()
        except BaseException:
            self.close()  # Otherwise the next request would get this one's answer.
            raise
        if answer is None:
            status = self._process.wait()
            self.close()
            cause = messages[-1].removeprefix("error: ") if messages and status > 0 else ""
            failure = ValueError if status == InputError.status else RuntimeError
            raise failure(cause or f"the engine ended with status {status}")
        for message in messages:
            warnings.warn(message.removeprefix("warning: "), stacklevel=callers + 2)
        for key, failure in (("refused", ValueError), ("unavailable", RuntimeError)):
            if key in answer:
                raise failure(answer[key])
        return answer

    def _send(self, line: bytes) -> dict[str, Any] | None:
        """None if the engine has ended."""
        assert self._process.stdin
        assert self._process.stdout
        try:
            while line:
                line = line[os.write(self._process.stdin.fileno(), line) :]
        except BrokenPipeError:
            return None
        reply = self._process.stdout.readline()
        answer: dict[str, Any] | None = json.loads(reply) if reply else None
        return answer

    def _new_messages(self) -> list[str]:
        size = os.fstat(self._messages.fileno()).st_size
        text = os.pread(self._messages.fileno(), size - self._read_messages, self._read_messages)
        self._read_messages = size
        return text.decode(errors="replace").splitlines()
