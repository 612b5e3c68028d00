"""Find a model's config and its side files: on disk, or on the Hugging Face hub."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sim.engines.vllm.planning.fields import Fields, parse_object, read_text
from sim.errors import CannotCheck, InputError, excerpt
from sim.textfile import as_typed

CONFIG = "config.json"
MODELOPT = "hf_quant_config.json"
MODELSLIM = "quant_model_description.json"
SIDE_FILES = (MODELOPT, MODELSLIM)

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True)
class Files:
    config: Fields
    side: Mapping[str, Fields]
    paths: tuple[Path, ...]
    """These are the files that were read."""
    not_checked: tuple[str, ...] = ()


def find_files(source: str, revision: str | None = None) -> Files:
    """As in vLLM, `revision` means nothing for a model on disk."""
    try:
        path = Path(source).expanduser()
        is_folder, exists = path.is_dir(), bool(source) and path.exists()
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{excerpt(source)}: cannot read the model: {cause}") from None
    if exists:
        config = path / CONFIG if is_folder else path
        beside = {name: config.with_name(name) for name in SIDE_FILES}
        side = {name: _read(file, str(file)) for name, file in beside.items() if file.is_file()}
        return Files(_read(config, str(config)), side, (config, *map(beside.__getitem__, side)))
    if not _HUB_ID.fullmatch(source) or source.lower().endswith(".json") or path.parent.is_dir():
        raise InputError(
            f"{source or repr(source)}: no such file or folder; give a config.json, its folder, "
            "or a Hugging Face id such as Qwen/Qwen3-8B"
        )
    return _fetch(source, revision)


def _read(path: Path, name: str) -> Fields:
    return Fields(parse_object(as_typed(read_text(path, name)), name), name)


def _fetch(repository: str, revision: str | None) -> Files:
    from huggingface_hub import constants, errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars("huggingface_hub.http_get")
    paths, unreached = {}, []
    for name in (CONFIG, *SIDE_FILES):
        try:
            paths[name] = Path(hf_hub_download(repository, name, revision=revision))
        except Exception as error:  # Each release of the client has transport errors of its own.
            uncached = isinstance(error, errors.LocalEntryNotFoundError)
            if name != CONFIG and uncached and constants.HF_HUB_OFFLINE:
                unreached.append(f"{name}: the hub was not asked whether there is one")
            elif name == CONFIG or uncached or not isinstance(error, errors.EntryNotFoundError):
                raise _failure(error, repository, revision) from None
    files = {name: _read(path, f"{repository}/{name}") for name, path in paths.items()}
    return Files(files.pop(CONFIG), files, tuple(paths.values()), tuple(unreached))


def _failure(error: Exception, repository: str, revision: str | None) -> InputError:
    """The client wraps most of the hub's answers in the error for a file that is not cached."""
    from huggingface_hub import errors

    responses = [getattr(each, "response", None) for each in (error, error.__cause__)]
    status = next((each.status_code for each in responses if each is not None), 0)
    local = f"a local {CONFIG} works too"
    if status == 429 or status >= 500:
        trouble = (
            "it limits the rate of requests" if status == 429 else "it has an error of its own"
        )
        what = f"{repository}: the hub answered {status}: {trouble}"
        return CannotCheck(what, f"try again later; {local}")
    if isinstance(error, errors.GatedRepoError):
        cause = "the model is gated: accept its terms and set HF_TOKEN"
    elif isinstance(error, errors.RevisionNotFoundError):
        cause = f"the model has no revision {excerpt(revision)} on the hub"
    elif status == 401:
        cause = "the hub answered 401: HF_TOKEN is missing or not valid, or there is no such model"
    elif status == 403:
        cause = "the hub answered 403: this HF_TOKEN, or this network, may not read the model"
    elif isinstance(error, errors.RepositoryNotFoundError):
        cause = "no such folder, and no such model on the hub (a private one needs HF_TOKEN)"
    elif isinstance(error, errors.LocalEntryNotFoundError) and not status:
        cause = "no such folder, and the Hugging Face hub cannot be reached"
    elif isinstance(error, errors.EntryNotFoundError) and status == 404:
        cause = f"the model has no {CONFIG} on the hub"
    elif status:
        cause = f"the hub answered {status}"
    else:
        cause = f"the hub's client failed: {type(error).__name__}: {excerpt(str(error))}"
    return InputError(f"{repository}: {cause}; {local}")
