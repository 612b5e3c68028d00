"""Find the small files of a model, on disk or on the Hugging Face hub. No weight is read."""

import atexit
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryDirectory

from sim.cache import stamp
from sim.engines.planning.hub import fetch_files, tensor_names_on_hub
from sim.engines.planning.json_files import Json, read_object, safetensors_header
from sim.engines.planning.plan import ModelFolder
from sim.errors import InputError, excerpt

CONFIG, MISTRAL_CONFIG, INDEX = "config.json", "params.json", "model.safetensors.index.json"
MODELSLIM = "quant_model_description.json"
SIDE_FILES = (*("hf_quant_config.json", "quantize_config.json", MODELSLIM, INDEX),)
_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_SCALE = re.compile(r".*[._](k|v|kv|kv_cache)_scale|.*\.[kv]_proj\.output_scale")


@dataclass(frozen=True)
class Model:
    folder: ModelFolder
    """It is kvsan's own, and has these files in plain UTF-8."""
    files: dict[str, Json]
    paths: tuple[Path, ...]
    digest: str


def is_hub_id(name: str) -> bool:
    is_a_path = name.lower().endswith(".json") or os.path.isdir(os.path.dirname(name))
    return bool(_HUB_ID.fullmatch(name)) and not is_a_path


def find_model(name: str, revision: str | None = None, with_code: bool = False) -> Model:
    """As in the engines, `revision` means nothing for a model on disk."""
    try:
        path = Path(name).expanduser()
        is_folder, exists = path.is_dir(), bool(name) and path.exists()
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{excerpt(name)}: cannot read the model: {cause}") from None
    if exists:
        return _on_disk(
            name, path if is_folder else path.parent, None if is_folder else path, with_code
        )
    if not is_hub_id(name):
        raise InputError(
            f"{name or repr(name)}: no such file or folder; give a config.json, its folder, "
            "or a Hugging Face id such as Qwen/Qwen3-8B"
        )
    paths = fetch_files(name, revision, (CONFIG, MISTRAL_CONFIG), SIDE_FILES, with_code)
    files = {
        one: read_object(paths[one], f"{name}/{one}") for one in paths if one.endswith(".json")
    }
    is_quantised = "quantization_config" in files.get(CONFIG, ()) or SIDE_FILES[0] in files
    tensors = _indexed(files)
    if tensors is None and is_quantised:
        tensors = tensor_names_on_hub(name, revision)
    return _staged(name, files, list(paths.values()), tensors)


def _on_disk(name: str, folder: Path, config: Path | None, with_code: bool) -> Model:
    """A config of another name than config.json need not belong to the weights beside it."""
    is_whole = config is None or config.name == CONFIG
    is_mistral = not (folder / CONFIG).exists() and (folder / MISTRAL_CONFIG).exists()
    first = MISTRAL_CONFIG if is_mistral and config in (None, folder / MISTRAL_CONFIG) else CONFIG
    beside = [one for one in SIDE_FILES if (folder / one).is_file() and (is_whole or one != INDEX)]
    paths = {first: config or folder / first} | {one: folder / one for one in beside}
    files = {one: read_object(path, str(path)) for one, path in paths.items()}
    tensors = _indexed(files)
    if tensors is None and is_whole and (shards := sorted(folder.glob("*.safetensors"))):
        with suppress(InputError):  # A clone without its large files has only pointers.
            tensors = [tensor for shard in shards for tensor in safetensors_header(shard)]
    return _staged(
        name, files, [*paths.values(), *(folder.glob("*.py") if with_code else ())], tensors
    )


def _indexed(files: dict[str, Json]) -> list[str] | None:
    names = files.pop(INDEX, {}).get("weight_map")
    return list(names) if isinstance(names, dict) else None


def _staged(
    name: str, files: dict[str, Json], paths: list[Path], tensors: Iterable[str] | None
) -> Model:
    """vLLM tells some kinds of drafter by their path, so the folder is named after the model."""
    scratch = TemporaryDirectory(prefix="kvsan-")
    atexit.register(scratch.cleanup)
    folder = Path(scratch.name, re.sub(r"\W", "-", name)[-200:])
    folder.mkdir()
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))
    code = [path for path in paths if path.suffix == ".py"]
    for path in code:
        (folder / path.name).write_bytes(path.read_bytes())
    scales = None if tensors is None else tuple(filter(_SCALE.fullmatch, tensors))
    digest = blake2b(repr((name, files, scales, stamp(code))).encode()).hexdigest()
    has_code = "auto_map" in files.get(CONFIG, ())
    return Model(ModelFolder(str(folder), scales, has_code), files, tuple(paths), digest)
