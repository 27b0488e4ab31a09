"""Writes reference/golden/outside from `transformers`."""

import argparse
import tempfile
from pathlib import Path

import transformers

from outside.checkpoint import digest_of, random_weights, random_words, write_checkpoint
from outside.float64 import reference_logits
from outside.golden import Golden, write_golden, write_tokens
from outside.models import LENGTH, MODELS, POSITIONS, VOCABULARY


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m outside", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help="default: all")
    names = parser.parse_args().names or list(MODELS)
    if unknown := [name for name in names if name not in MODELS]:
        parser.error(f"unknown model {unknown[0]} (known: {', '.join(MODELS)})")

    tokens = (random_words("tokens", LENGTH) % VOCABULARY).tolist()
    write_tokens(tokens)
    for name in names:
        config, positions = MODELS[name], list(POSITIONS)
        weights = random_weights(config)
        with tempfile.TemporaryDirectory() as folder:
            logits = reference_logits(write_checkpoint(Path(folder), config, weights), tokens)
        golden = Golden(config, digest_of(weights), positions, logits[positions])
        write_golden(name, golden, f"transformers {transformers.__version__}, in float64")
        print(name)


if __name__ == "__main__":
    main()
