"""Find a model's config and its side files: on disk, or on the Hugging Face hub."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sim.core.errors import InputError, excerpt
from sim.core.textfile import as_typed
from sim.planning.fields import Fields, parse_object, read_text

CONFIG = "config.json"
MODELOPT = "hf_quant_config.json"
MODELSLIM = "quant_model_description.json"
SIDE_FILES = (MODELOPT, MODELSLIM)

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True)
class Files:
    config: Fields
    side: Mapping[str, Fields]
    not_checked: tuple[str, ...] = ()


def find_files(source: str) -> Files:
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
        return Files(_read(config, str(config)), side)
    if not _HUB_ID.fullmatch(source) or source.lower().endswith(".json") or path.parent.is_dir():
        raise InputError(
            f"{source or repr(source)}: no such file or folder; give a config.json, its folder, "
            "or a Hugging Face id such as Qwen/Qwen3-8B"
        )
    return _fetch(source)


def _read(path: Path, name: str) -> Fields:
    return Fields(parse_object(as_typed(read_text(path, name)), name), name)


def _fetch(repository: str) -> Files:
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars("huggingface_hub.http_get")

    def fetch(name: str) -> Fields:
        return _read(Path(hf_hub_download(repository, name)), f"{repository}/{name}")

    side, unreached = {}, []
    try:
        config = fetch(CONFIG)
        for name in SIDE_FILES:
            try:
                side[name] = fetch(name)
            except errors.LocalEntryNotFoundError:
                unreached.append(f"{name}: the hub was not reached to see whether there is one")
            except errors.EntryNotFoundError:
                continue
    except InputError:
        raise
    except errors.GatedRepoError:
        cause = "the model is gated: accept its terms and set HF_TOKEN"
    except errors.RepositoryNotFoundError:
        cause = "no such folder, and no such model on the hub (a private one needs HF_TOKEN)"
    except errors.LocalEntryNotFoundError:
        cause = "no such folder, and the Hugging Face hub cannot be reached"
    except errors.EntryNotFoundError:
        cause = f"the model has no {CONFIG} on the hub"
    except Exception as error:  # each release of the client has transport errors of its own
        cause = f"the hub's client failed: {type(error).__name__}: {excerpt(str(error))}"
    else:
        return Files(config, side, tuple(unreached))
    raise InputError(f"{repository}: {cause}; a local {CONFIG} works too")
