"""Against a hub of our own on this machine. The client reads its address once, at import."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.engines.planning.configs import named
from tests.support import ROOT

SIDE = {"producer": {"name": "modelopt"}, "quantization": {"kv_cache_quant_algo": "FP8"}}
INDEX = "model.safetensors.index.json"
WEIGHTS = {"weight_map": {"layers.0.attn.k_scale": "a", "layers.0.mlp.weight_scale": "a"}}
REPOSITORIES = {
    "org/plain": {"config.json": named("Llama") | {"auto_map": {"AutoConfig": "code.Config"}}},
    "org/scaled": {"config.json": named("Llama"), "hf_quant_config.json": SIDE, INDEX: WEIGHTS},
    "org/broken": {"config.json": [1]},
    "org/empty": {},
    "org/flaky": {"config.json": named("Llama")},
}
OLD = {"config.json": named("GptOss")}
"""Every repository has these files at the revision v1."""
SCRIPT = """
import logging, sys, time
time.sleep = lambda seconds: None  # The client waits before it asks again.
logging.disable()
from sim.errors import InputError
from sim.engines.planning.source import find_model
for source in sys.argv[1:]:
    try:
        model = find_model(*source.split("@"))
        print(model.files["config.json"]["model_type"], *sorted(model.files), model.folder.scales)
    except InputError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        repository, _, rest = self.path[1:].partition("/resolve/")
        files = REPOSITORIES.get(repository)
        revision = rest.partition("/")[0]
        files = OLD if revision == "v1" else files
        content = (files or {}).get(rest.partition("/")[2])
        body = json.dumps(content).encode() if content else b""
        status, code = (200, "") if content else (404, "EntryNotFound")
        if files is None:
            status, code = (403, "GatedRepo") if "gated" in repository else (404, "RepoNotFound")
        if revision not in ("main", "v1"):
            status, code = 404, "RevisionNotFound"
        if repository[-3:].isdigit():
            status, code = int(repository[-3:]), ""
        if repository == "org/plain" and not content and revision == "main":
            code = ""  # So a mirror answers.
        if repository == "org/flaky" and not content:
            status, code = 503, ""
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", ("b" if revision == "v1" else "a") * 40)
        self.send_header("ETag", f'"{sha1(body).hexdigest()}"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        with suppress(ConnectionError):
            self.wfile.write(self.do_HEAD())

    def log_message(self, *words):
        pass


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.paths = []
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def read(*sources, script=SCRIPT, **variables):
        environment = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": str(ROOT),
            "HF_HOME": str(tmp_path / "cache"),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            **variables,
        }
        command = [sys.executable, "-c", script, *sources]
        ran = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert ran.stderr == ""
        return ran.stdout.splitlines()

    yield read, server.paths
    server.shutdown()
    server.server_close()


def test_only_config_files_are_fetched_and_they_serve_offline(hub):
    read, paths = hub
    scaled = "llama config.json hf_quant_config.json ('layers.0.attn.k_scale',)"
    assert read("org/plain", "org/scaled") == ["llama config.json None", scaled]
    assert all(path.endswith(".json") for path in paths)
    paths.clear()
    cached, other = read("org/scaled", "org/other", HF_HUB_OFFLINE="1")
    assert cached == scaled
    assert "the Hugging Face hub cannot be reached" in other
    assert paths == []


def test_each_failure_has_its_own_message(hub):
    causes = {
        "org/gated": "org/gated: the model is gated",
        "org/missing": "org/missing: no such folder, and no such model on the hub",
        "org/empty": "org/empty: the model has no config.json",
        "org/broken": "org/broken/config.json: expected a JSON object",
        "org/plain@v9": "org/plain: the model has no revision 'v9'",
        "org/e401": "org/e401: the hub answered 401: HF_TOKEN is missing or not valid",
        "org/e403": "org/e403: the hub answered 403: this HF_TOKEN",
        "org/e429": "org/e429: the hub answered 429: it limits the rate",
        "org/e500": "org/e500: the hub answered 500: it has an error",
        "org/flaky": "org/flaky: the hub answered 503",
    }
    for line, cause in zip(hub[0](*causes), causes.values(), strict=True):
        assert line.startswith(cause)


def test_a_revision_has_its_own_files(hub):
    assert hub[0]("org/plain@v1") == ["gpt_oss config.json None"]


def test_a_mistyped_path_never_reaches_the_hub(hub, tmp_path):
    read, paths = hub
    (tmp_path / "models").mkdir()
    typos = [
        "./org",
        "../x",
        "/no/such",
        "a/b/c",
        "org/config.json",
        "models/lama",
        "lama",
        "a\\b",
        "",
    ]
    assert ["no such file or folder" in line for line in read(*typos)] == [True] * len(typos)
    assert paths == []
