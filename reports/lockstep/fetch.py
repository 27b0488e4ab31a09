"""`python -m lockstep.fetch OWNER/NAME[/FILE.gguf]` downloads a model and prints its path."""

import argparse
import glob
import json
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import logging as hub_logging
from huggingface_hub.utils.tqdm import disable_progress_bars

from lockstep.errors import CommandError, InputError, MachineError

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
TOKENIZERS = ("tokenizer.json", "tokenizer.model")
OLDER_TOKENIZER = ("vocab.json", "merges.txt", "vocab.txt", "tiktoken.model")
# A model opens without these, but may then get other tokens.
SETTINGS = ("tokenizer_config.json", "generation_config.json")
# Those of sentence-transformers. An encoder opens without them, but may then pool in another way.
POOLING = (
    "modules.json",
    "1_Pooling/config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
)
FILES = (
    CONFIG,
    *TOKENIZERS,
    *SETTINGS,
    *POOLING,
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    WEIGHTS,
    INDEX,
)


def fetch(model: str) -> Path:
    """Puts the files that the engine reads into the standard cache, and returns what to open."""
    named = re.fullmatch(r"([^/\s]+/[^/\s@]+)(?:@([^/\s@]+))?(?:/((?:[^/]+/)*[^/]+\.gguf))?", model)
    if not named or {".", ".."} & set(model.split("/")):
        raise InputError(f"hf:{model}: expected hf:OWNER/NAME or hf:OWNER/NAME/FILE.gguf")
    repository, revision, file = named.groups()
    return _fetch_gguf(repository, revision, file) if file else _fetch_folder(repository, revision)


def _fetch_gguf(repository: str, revision: str | None, file: str) -> Path:
    path = _download_file(repository, file, revision)
    # A snapshot is named by its commit, so the shards match even if the branch moves.
    commit = path.parents[file.count("/")].name
    if named := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", file):
        stem, count = named.groups()
        for number in range(1, int(count) + 1):
            _download_file(repository, f"{stem}-{number:05}-of-{count}.gguf", commit)
    return path


def _download_file(repository: str, file: str, revision: str | None = None) -> Path:
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:
        if _is_absent(error):
            raise InputError(
                f"hf:{repository}: the repository has no {file}{_gguf_choices(repository)}"
            ) from error
        raise _explain(repository, error) from error


def _gguf_choices(repository: str) -> str:
    """The end of a message. It is only a hint, so a listing that fails is no error."""
    try:
        files = huggingface_hub.list_repo_files(repository)
    except Exception:
        return ""
    whole_or_first = r"(?!.*-(?!00001)\d{5}-of-\d{5}\.gguf).*\.gguf"
    choices = sorted(file for file in files if re.fullmatch(whole_or_first, file))
    return f"; hf:{repository}/FILE takes {', '.join(choices)}" if choices else ""


def _fetch_folder(model: str, revision: str | None) -> Path:
    folder = _download(model, FILES, revision)
    if not (folder / CONFIG).exists():
        raise InputError(f"hf:{model}: the repository has no {CONFIG}{_gguf_choices(model)}")
    if not any((folder / name).exists() for name in TOKENIZERS):
        _download(model, OLDER_TOKENIZER, revision=folder.name)
    is_encoder = b'"bert"' in (folder / CONFIG).read_bytes()
    for name in (*SETTINGS, *POOLING) if is_encoder else SETTINGS:
        _settle(model, folder, name)
    if (folder / WEIGHTS).exists():
        return folder
    if not (folder / INDEX).exists():
        raise InputError(
            f"hf:{model}: the repository has neither {WEIGHTS} nor {INDEX}{_gguf_choices(model)}"
        )

    shards = _shards(folder / INDEX)
    # A snapshot is named by its commit, so the shards match the index even if the branch moves.
    folder = _download(model, shards, revision=folder.name)
    for shard in shards:
        if not (folder / shard).exists():
            raise InputError(f"hf:{model}: {INDEX} names {shard}, which the repository lacks")
    return folder


def _settle(model: str, folder: Path, name: str) -> None:
    """Offline, a snapshot is whatever the cache holds, so this asks whether a file is absent."""
    if (folder / name).exists():
        return
    try:
        huggingface_hub.hf_hub_download(model, name, revision=folder.name)
    except Exception as error:
        problem = _explain(f"{model}/{name}", error)
        is_marked = huggingface_hub.try_to_load_from_cache(model, name, revision=folder.name)
        if isinstance(problem, MachineError) and not _is_absent(error) and not is_marked:
            raise problem from error


def _is_absent(error: Exception) -> bool:
    return isinstance(error, hub_errors.EntryNotFoundError) and not isinstance(
        error, hub_errors.LocalEntryNotFoundError
    )


def _shards(index: Path) -> list[str]:
    """The index is asked because shard names vary, and a pattern would match subfolders too."""
    try:
        shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{index}: expected a weight_map from tensors to files") from error
    if not shards:
        raise InputError(f"{index}: the weight_map is empty")
    for shard in shards:
        if not isinstance(shard, str) or not re.fullmatch(r"[^/\\]+\.safetensors", shard):
            raise InputError(f"{index}: expected a top-level safetensors file, got {shard!r}")
    return shards


def _download(model: str, files: Sequence[str], revision: str | None = None) -> Path:
    patterns = [glob.escape(name) for name in files]
    try:
        folder = huggingface_hub.snapshot_download(
            model, revision=revision, allow_patterns=patterns
        )
    # Transport errors share no base class: each version of the hub has another HTTP client.
    except Exception as error:
        raise _explain(model, error) from error
    return Path(folder)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _explain(model: str, error: Exception) -> CommandError:
    """Looks down the chain of causes, since the hub wraps a refusal as it does a dead network."""
    causes = list(_causes(error))
    for cause in causes:
        if isinstance(cause, hub_errors.HFValidationError):
            return InputError(f"hf:{model}: not a valid name for a model")
        if isinstance(cause, hub_errors.RevisionNotFoundError):
            return InputError(f"hf:{model}: the repository has no such revision")
        if isinstance(cause, hub_errors.GatedRepoError):
            return InputError(
                f"hf:{model}: the model is gated: accept its terms at "
                f"https://huggingface.co/{model} and set HF_TOKEN"
            )
        if isinstance(cause, hub_errors.OfflineModeIsEnabled):
            return MachineError(f"hf:{model}: not in the cache, and HF_HUB_OFFLINE is set")
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403, 404):
            return InputError(
                f"hf:{model}: no such model, or no access to it (HTTP {status}); "
                "a private one needs HF_TOKEN"
            )
    detail = str(causes[-1]).strip().partition("\n")[0] or type(causes[-1]).__name__
    if isinstance(error, hub_errors.LocalEntryNotFoundError):
        return MachineError(f"hf:{model}: not in the cache, and the hub is unreachable ({detail})")
    return MachineError(f"hf:{model}: the download failed ({detail})")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lockstep.fetch",
        description="Download a model from the Hugging Face Hub and print its path.",
    )
    parser.add_argument("model", metavar="OWNER/NAME[/FILE.gguf]")
    model = parser.parse_args(arguments).model

    # The hub logs every retry, which would bury the one line that matters.
    hub_logging.set_verbosity(logging.CRITICAL)
    if not sys.stderr.isatty():
        disable_progress_bars()
    try:
        print(fetch(model))
    except CommandError as error:
        return error.report()
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
