"""The GGUF files that both engines are timed on."""

import struct
from dataclasses import dataclass
from pathlib import Path

from benchmarks.programs import installed, run

# Room for the deepest measurement. Random weights were trained on no length.
CONTEXT = 32768


@dataclass(frozen=True)
class Model:
    shape: str
    type: str

    def __str__(self) -> str:
        return f"{self.shape.upper()}, {self.type.upper()}"


def make_file(model: Model, program: Path, folder: Path, quantiser: Path | None) -> Path:
    """A file that an earlier run made is used again."""
    path = folder / f"{model.shape}-{model.type}.gguf"
    if path.exists():
        return path
    draft = path.with_suffix(".draft")
    if model.type.endswith("_m"):
        # Which tensor gets which type in a mixture is llama.cpp's choice.
        source = make_file(Model(model.shape, "q8_0"), program, folder, quantiser)
        quantiser = quantiser or installed("llama-package") / "bin" / "llama-quantize"
        run(quantiser, "--allow-requantize", source, draft, model.type)
    else:
        run(program, "convert", "-m", f"synth:{model.shape}", "--type", model.type, "-o", draft)
        _lengthen_context(draft)
    return draft.rename(path)


def _lengthen_context(path: Path) -> None:
    uint32 = 4  # GGUF's number for the type.
    key = b".context_length" + struct.pack("<I", uint32)
    with path.open("r+b") as file:
        file.seek(file.read(1 << 24).index(key) + len(key))
        file.write(struct.pack("<I", CONTEXT))
