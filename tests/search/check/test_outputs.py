"""`check` writes over none of its inputs, and loses no verdict to a failed write."""

import json
import os

import pytest

from sim.errors import WriteError
from tests.engines.vllm.planning.configs import named, saved
from tests.support import command


@pytest.mark.parametrize("option", ["--save", "--html", "--perfetto"])
@pytest.mark.parametrize(
    "name", ["serve.yaml", "link", "config.json", "hf_quant_config.json", "t.jsonl", "chat.jinja"]
)
def test_no_input_is_written_over(check, tmp_path, option, name):
    saved(tmp_path, named("Llama"), hf_quant_config={})
    (tmp_path / "serve.yaml").write_text(f"chat-template: {tmp_path}/chat.jinja\n")
    (tmp_path / "chat.jinja").write_text("{{ messages }}")
    (tmp_path / "t.jsonl").write_text('{"input_length": 3, "output_length": 2}\n')
    os.link(tmp_path / "serve.yaml", tmp_path / "link")
    before = (tmp_path / name).read_text()
    options = f"--trace {tmp_path}/t.jsonl {option} {tmp_path}/{name}"
    status, told = check(tmp_path / "config.json", f"--config {tmp_path}/serve.yaml", options)
    assert (status, "reads that file" in told["error"]) == (2, True)
    assert (tmp_path / name).read_text() == before


def test_the_verdict_is_printed_when_the_scenario_cannot_be_written(check, tmp_path, monkeypatch):
    def fail(path, document):
        raise WriteError(f"{path}: the disk is full")

    monkeypatch.setattr("sim.cli.check.write_scenario", fail)
    ran = command(f"check {saved(tmp_path, named('Llama'))} --json --save {tmp_path}/s.toml")
    assert (ran.status, json.loads(ran.out)["status"], "full" in ran.err) == (2, "clean", True)
