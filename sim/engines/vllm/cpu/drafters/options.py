"""Give vLLM's `speculative_config` a draft model that is only a config.json."""

import json
from pathlib import Path
from typing import Any

from vllm import ModelRegistry
from vllm.config import SpeculativeConfig

from sim.config.schema import DFLASH
from sim.engines.vllm.cpu.drafters.dflash import DFlashKvsanDraft
from sim.engines.vllm.cpu.drafters.standalone import KvsanDraftForCausalLM
from sim.engines.vllm.options import known_to
from sim.engines.vllm.plan import EnginePlan
from sim.errors import Lacking


def draft_model_options(plan: EnginePlan, target_folder: str) -> dict[str, Any]:
    speculative = plan.config.speculative
    assert speculative
    model = DFlashKvsanDraft if speculative.method == DFLASH else KvsanDraftForCausalLM
    ModelRegistry.register_model(model.__name__, model)
    keys = json.loads(Path(target_folder, "config.json").read_text())
    keys |= {"architectures": [model.__name__], "num_hidden_layers": 1}
    if speculative.method == DFLASH:
        keys["dflash_config"] = {"mask_token_id": 0, "target_layer_ids": [0]}
    folder = Path(target_folder, speculative.method)
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(keys))
    options = {
        "method": speculative.method,
        "model": str(folder),
        "attention_backend": plan.backend,
        "disable_lookahead_block_hashes": not speculative.lookahead_hashes,
    }
    return known_to(SpeculativeConfig, options)


def require_the_v2_runner(plan: EnginePlan, vllm_config: Any) -> None:
    """V1's proposers lay their tokens out in other ways. Later releases have no V1 runner."""
    method = plan.config.other_draft_model
    if method and not getattr(vllm_config, "use_v2_model_runner", True):
        what = f"{method} under the V1 runner, which this vLLM takes for the scenario"
        raise Lacking(what, "use a later release")
