"""A model's small files are read as people save them, and no weight is."""

import gzip
import json
from pathlib import Path

import pytest

from sim.engines.planning import json_files
from sim.engines.planning.plan import GIB
from sim.engines.planning.source import find_model
from sim.engines.vllm.planning.memory import read_log
from sim.errors import InputError
from tests.engines.planning.configs import named, saved

SCALES = "model.layers.0.self_attn.k_scale", "model.layers.0.self_attn.v_proj.output_scale"
TENSORS = (*SCALES, "model.layers.0.self_attn.k_proj.weight_scale", "lm_head.weight")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_vllm_gets_the_same_config_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(named("Llama"), indent=1).replace("\n", "\r\n")
    (tmp_path / "my model.json").write_bytes(text.encode(encoding))
    folder = find_model(str(tmp_path / "my model.json")).folder.path
    assert json.loads(Path(folder, "config.json").read_text()) == named("Llama")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "line 1, column 1: not valid JSON: it is empty"),
        (b'{"a": [1', "it ends too early"),
        (b'{"a": 1,\n}', "comma"),
        (b"<!DOCTYPE html>", "at '<!DOCTYPE html>'"),
        (b"[]", "expected a JSON object"),
        (gzip.compress(b"{}", mtime=0), "not valid JSON"),
        (b"[" * 100_000, "nested more than 32 deep"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, "nested more than 32 deep"),
        (b'{"a": ' + b"9" * 5000 + b"}", "too many digits"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b" " * (2**20 + 1), "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_bad_input(tmp_path, monkeypatch, content, cause):
    monkeypatch.setattr(json_files, "MAX_FILE_BYTES", 2**20)
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        find_model(str(tmp_path))


def test_scales_are_named_by_the_index_or_else_by_the_headers(tmp_path):
    assert find_model(str(saved(tmp_path, named("Llama")))).folder.scales is None
    header = json.dumps({name: {} for name in TENSORS}).encode()
    (tmp_path / "model.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header + b"\xff"
    )
    assert find_model(str(tmp_path)).folder.scales == SCALES
    index = {"weight_map": dict.fromkeys(TENSORS[1:], "model.safetensors")}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert find_model(str(tmp_path)).folder.scales == SCALES[1:]


def test_code_is_given_to_vllm_only_if_it_is_trusted(tmp_path):
    (saved(tmp_path, named("Llama")) / "code.py").write_text("")
    folders = (find_model(str(tmp_path), None, trusts).folder.path for trusts in (False, True))
    assert [Path(folder, "code.py").exists() for folder in folders] == [False, True]


def test_a_log_gives_the_tightest_rank_of_its_latest_start(tmp_path):
    start = "INFO Initializing a V1 LLM engine\r\n"
    memory = "\x1b[0;36m(Worker pid=7)\x1b[0m INFO Available KV cache memory: {} GiB\r\n".format
    text = (
        start + memory(1.5) + start + memory(4.25) + memory(4.0) + "GPU KV cache size: 1,024 tokens"
    )
    (tmp_path / "log").write_text(text, encoding="utf-16")
    assert read_log(tmp_path / "log") == (4 * GIB, 1024, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("started", "no line says"), ("Available KV cache memory: -2.1 GiB", "did not start")],
)
def test_a_log_without_room_for_a_cache_is_bad_input(tmp_path, text, cause):
    (tmp_path / "log").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_log(tmp_path / "log")
