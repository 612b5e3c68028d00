"""Import the installed vLLM quietly, or say why that cannot be done."""

import os
import sys
import warnings
from collections.abc import Callable
from importlib import import_module

from sim.config.schema import Scenario
from sim.engines.real.blame import setting_up
from sim.engines.real.releases import numbers_of
from sim.engines.vllm.features import keys_of_features
from sim.engines.vllm.project import releases

SKIP_SELF_TEST = "KVSAN_SKIP_SELF_TEST"
INSTALL_GUIDE = releases.install_guide


def put_on_path() -> None:
    """Let this very process import the chosen release."""
    sys.path[:0] = [folder for folder in releases.folders() if folder not in sys.path]


def quieten() -> None:
    """vLLM is to send no usage report, download nothing, and not probe for its own address."""
    import logging  # A run on the built-in engine starts sooner without it.

    os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1")
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")  # kvsan tells of every error itself.
    logging.getLogger("vllm").setLevel(os.environ["VLLM_LOGGING_LEVEL"].upper())
    # A checkout that was never built warns that it has no version.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="vllm$")
    os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"


def import_vllm(prepare: Callable[[], None] = lambda: None) -> str:
    """Import vLLM, and return its version. `prepare` is called before its engine is."""
    releases.require_installed()
    put_on_path()
    quieten()
    with setting_up("vLLM cannot be imported", INSTALL_GUIDE):
        version = str(import_module("vllm").__version__)
    releases.require_supported(version)
    with setting_up(f"vLLM {version}'s engine cannot be imported", INSTALL_GUIDE):
        prepare()
        import_module("vllm.v1.engine.core")
    return version


def needs_self_test(version: str) -> bool:
    """A checkout that does not know its version is taken to be newer than any tested."""
    release = numbers_of(version)
    is_newer = release is None or release > (numbers_of(releases.tested[-1]) or ())
    return is_newer and os.environ.get(SKIP_SELF_TEST) != "1"


def vllm_folder() -> str:
    """Return the imported vLLM's folder, which gives away a mistyped path to a checkout."""
    return os.path.dirname(sys.modules["vllm"].__file__ or "")


def beyond_the_scheduler(scenario: Scenario) -> list[str]:
    """Without vLLM's worker, the scheduler gets plain requests, and no connector."""
    beyond = ["transfer"] * bool(scenario.transfer) + ["worker.cascade"] * scenario.worker.cascade
    if scenario.config.has_unusual_span:
        beyond.append("config.speculative.span")
    for index, spec in enumerate(scenario.requests):
        names = "adapter", "salt", "weights", "media"
        beyond += [f"requests.{index}.{name}" for name in names if getattr(spec, name)]
    return beyond + of_the_real_worker(scenario)


def of_the_real_worker(scenario: Scenario) -> list[str]:
    """List the keys of a scenario that only `--engine vllm` follows."""
    keys = {
        "config.prefix_match_unit": scenario.config.prefix_match_unit,
        "config.engine_args": scenario.config.engine_args,
        "config.speculative.method": scenario.config.other_draft_model,
        "config.decode_context_parallel_size": scenario.config.decode_context_parallel_size > 1,
        "config.pipeline_parallel_size": scenario.config.pipeline_parallel_size > 1,
        "worker.model_runner": scenario.worker.model_runner,
        "worker.cuda_graphs": scenario.worker.cuda_graphs,
    }
    if transfer := scenario.transfer:
        keys |= {f"transfer.{key}": True for key in transfer.keys_of_the_real_worker()}
    return [key for key, value in keys.items() if value] + [*keys_of_features(scenario)]
