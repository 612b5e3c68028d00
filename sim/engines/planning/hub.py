"""Fetch a model's small files from the Hugging Face hub."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from huggingface_hub import errors

from sim.errors import CannotCheck, InputError, excerpt

_CONFIG = "config.json"


def fetch_files(
    repository: str,
    revision: str | None,
    configs: Sequence[str],
    optional: Sequence[str],
    with_code: bool,
) -> dict[str, Path]:
    """Return the first of `configs` that the model has, and those of the other files."""
    from huggingface_hub import constants, hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    paths: dict[str, Path] = {}
    missing: list[Exception] = []
    try:
        for name in (*configs, *optional):
            if name in configs and paths:
                continue
            if name not in configs and not paths:
                raise missing[0]
            try:
                paths[name] = Path(hf_hub_download(repository, name, revision=revision))
            except errors.EntryNotFoundError as error:
                is_unanswered = isinstance(error, errors.LocalEntryNotFoundError)
                if is_unanswered and not (constants.HF_HUB_OFFLINE or _status(error) == 404):
                    raise  # A mirror may answer with a bare 404, which the client takes so too.
                missing.append(error)
        if with_code:
            folder = snapshot_download(repository, revision=revision, allow_patterns="*.py")
            paths |= {path.name: path for path in Path(folder).glob("*.py")}
    except Exception as error:  # Each release of the client has transport errors of its own.
        raise _failure(error, repository, revision) from None
    return paths


def tensor_names_on_hub(repository: str, revision: str | None) -> list[str] | None:
    """Read only the header of a checkpoint that is one file."""
    from huggingface_hub import parse_safetensors_file_metadata

    with suppress(Exception):  # The verdict then says that no names are known.
        header = parse_safetensors_file_metadata(repository, "model.safetensors", revision=revision)
        return list(header.tensors)
    return None


def _status(error: Exception) -> int:
    """The client wraps most of the hub's answers in the error for a file that is not cached."""
    responses = [getattr(each, "response", None) for each in (error, error.__cause__)]
    return next((each.status_code for each in responses if each is not None), 0)


def _failure(error: Exception, repository: str, revision: str | None) -> InputError:
    status = _status(error)
    local = f"a local {_CONFIG} works too"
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
        cause = f"the model has no {_CONFIG} on the hub"
    elif status:
        cause = f"the hub answered {status}"
    else:
        cause = f"the hub's client failed: {type(error).__name__}: {excerpt(str(error))}"
    return InputError(f"{repository}: {cause}; {local}")
