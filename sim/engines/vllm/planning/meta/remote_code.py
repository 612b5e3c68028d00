"""Read a model that ships its own class for config.json, without running that class."""

import json
from pathlib import Path
from typing import Any

from transformers import CONFIG_MAPPING, PretrainedConfig
from vllm.transformers_utils import config as vllm_config

from sim.engines.vllm.planning.plan import ModelFolder


def needs_its_code(folder: ModelFolder) -> str | None:
    """Return the model's type, if neither vLLM nor transformers has a class for it."""
    if not folder.has_remote_code:
        return None
    name = json.loads(Path(folder.path, "config.json").read_text()).get("model_type")
    is_known = (
        not isinstance(name, str) or name in CONFIG_MAPPING or name in vllm_config._CONFIG_REGISTRY
    )
    return None if is_known else str(name)


def stand_in_for(model_type: str) -> None:
    """The stand-in has the values of config.json, and none of the class's defaults."""

    class StandInConfig(PretrainedConfig):  # type: ignore[misc]
        def __init__(self, **values: Any) -> None:
            vars(self).update(values)  # The base class reads some before it has set them.
            super().__init__(**values)

    StandInConfig.model_type = model_type
    vllm_config._CONFIG_REGISTRY[model_type] = StandInConfig
