"""Against the argument parser of the vLLM that Python would import."""

import json
import shlex
import subprocess
import sys

from sim.engines.vllm.planning.grammar import rows_of, spellings

from sim.engines.vllm.planning.plan import parse_flags
from tests.engines.vllm.planning.comparison import release_to_compare
from tests.engines.vllm.planning.lines import BY_RELEASE, FILES, REJECTED, TAKEN
from tests.engines.vllm.planning.vllm_parser import SWITCHES
from tests.support import ROOT

RELEASE = release_to_compare()
APART = ("--help", "--data-parallel-multi-port-external-lb")
"""One ends the parser, and the other's own checks are not followed."""


def test_the_table_and_every_line_agree_with_the_parser(tmp_path):
    lines = [shlex.split(line) for line in (*TAKEN, *REJECTED, *BY_RELEASE)]
    for number, text in enumerate(FILES):
        (tmp_path / f"{number}.yaml").write_text(text)
        lines.append(["--config", str(tmp_path / f"{number}.yaml")])
    # Each spelling stands alone, and so does a prefix of it.
    names = [name for name, each in spellings(RELEASE).items() if each.flag not in APART]
    lines += [[name] for name in names] + [[name[:-4]] for name in names if len(name) > 12]
    command = [sys.executable, "-m", "tests.engines.vllm.planning.vllm_parser"]
    ran = subprocess.run(command, input=json.dumps(lines), cwd=ROOT, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-2000:]
    real = json.loads(ran.stdout)
    assert rows_of(RELEASE) == real["flags"]
    differences = []
    for argv, theirs in zip(lines, real["answers"], strict=True):
        flags = parse_flags(argv, RELEASE)
        ours = None if flags.rejected else {name: flags.get(name) for name in SWITCHES}
        differences += [(argv, flags.refusal or ours, theirs)] * (ours != theirs)
    print(f"{RELEASE}: {len(lines)} lines, {real['answers'].count(None)} rejected")
    assert differences == []
