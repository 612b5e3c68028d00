"""Deal with a model whose config.json has no class here, without running any that it ships."""

import json
from pathlib import Path
from typing import Any

from transformers import CONFIG_MAPPING, PretrainedConfig
from vllm import ModelRegistry
from vllm.transformers_utils import config as vllm_config

from sim.engines.planning.plan import ModelFolder


def unknown_type(folder: ModelFolder) -> str | None:
    """Return the model's type, if neither vLLM nor transformers has a class for its config."""
    name = _config(folder).get("model_type")
    known = CONFIG_MAPPING, vllm_config._CONFIG_REGISTRY
    return name if isinstance(name, str) and not any(name in one for one in known) else None


def unknown_architecture(folder: ModelFolder) -> str | None:
    """Return the model's architecture, if nothing here could serve it."""
    names = _config(folder).get("architectures")
    if folder.has_remote_code or not (unknown_type(folder) and isinstance(names, list) and names):
        return None
    return None if any(one in ModelRegistry.get_supported_archs() for one in names) else names[0]


def _config(folder: ModelFolder) -> dict[str, Any]:
    path = Path(folder.path, "config.json")
    return dict(json.loads(path.read_text())) if path.exists() else {}


def stand_in_for(model_type: str) -> None:
    """The stand-in has the values of config.json, and none of the class's defaults."""

    class StandInConfig(PretrainedConfig):  # type: ignore[misc]
        def __init__(self, **values: Any) -> None:
            self.__dict__.update(values)  # The base class reads some before it has set them.
            super().__init__(**values)

    StandInConfig.model_type = model_type
    vllm_config._CONFIG_REGISTRY[model_type] = StandInConfig
