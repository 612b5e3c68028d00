import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

import sim
from sim.cli.program import COMMANDS, cli
from sim.findings import KINDS
from sim.search import shrink, sweep
from tests.support import ROOT, command

STALE = "stale-page-reuse"


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (f"run {STALE}", 0),
        (f"run {STALE} --fixed", 0),
        (f"run {STALE} --keep-going --seed 4 --limit 1", 0),
        (f"run {STALE} --set config.num_blocks=17", 1),
        (f"run {STALE} --set kernel.loads=exact", 0),
        (f"run {STALE} --fixed --set design.zeroing=never", 1),
        ("run block-size-mismatch --fixed --set config.groups.0.block_size=16", 1),
        (f"run {STALE} --set design.zeroing=sometimes", 2),
        (f"run {STALE} --set design", 2),
        (f"run {STALE} --trace missing.csv", 2),
        (f"run {STALE} --limit 0", 2),
        (f"run {STALE} --no-such-flag", 2),
        ("run missing.toml", 2),
        ("run tests", 2),
        ("explain stale", 2),
        ("list", 0),
    ],
)
@pytest.mark.parametrize("flag", ["", " --json"])
def test_exit_status(arguments, status, flag):
    ran = command(arguments + flag)
    assert ran.status == status
    assert bool(ran.err) == (status == 2)
    if flag:
        document = json.loads(ran.out)
        assert document["version"] == 1
        assert ("error" in document) == (status == 2)


def test_the_json_of_a_run_has_every_promised_key():
    result = json.loads(command(f"run {STALE} --json").out)
    assert (result["scenario"], result["status"]) == (STALE, "findings")
    assert (result["refusal"], result["cross_check"]) == (None, None)
    group = {"kind": "full", "block_size": 32, "dtype": "fp8", "layers": 1}
    assert result["groups"][0].items() >= group.items()
    finding = {"kind": "stale-page", "step": 3, "request": "r0", "group": 0, "position": 33}
    assert result["findings"][0].items() >= {**finding, "block": 2}.items()
    entry = result["findings"][0]["history"][0]
    assert entry.keys() == {"step", "last_step", "event", "message", "request"}
    stats = {"steps": 4, "requests_finished": 0, "tokens_scheduled": 33, "preemptions": 0}
    assert result["stats"].items() >= {**stats, "pages_zeroed": 0}.items()
    assert all(isinstance(entry, str) for entry in result["not_checked"])


def test_a_finding_ends_in_a_command_that_replays_it():
    first = command(f"run {STALE} --set 'kernel={{ loads = \"page\" }}' --seed 5").out
    (line,) = [line for line in first.splitlines() if line.startswith("  replay")]
    assert command(shlex.join(shlex.split(line)[4:])).out == first


def test_the_summary_names_use_preemptions_hits_zeroing_and_paths():
    out = command(f"run {STALE} --fixed").out
    for words in (
        "peak 4 of 15",
        "0 preemptions",
        "5 pages zeroed",
        "hit rate",
        "window-release 1",
    ):
        assert words in out


def test_list_shows_the_bundled_scenarios():
    listed = json.loads(command("list --json").out)["scenarios"]
    assert {STALE, "ring-overwrite", "block-size-mismatch"} <= {entry["name"] for entry in listed}
    assert all(entry["name"] in command("list").out for entry in listed)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_explained(kind):
    assert command(f"explain {kind}").out.startswith(f"{kind}: ")
    assert json.loads(command(f"explain {kind} --json").out)["remedy"]


def test_users_text_stays_text():
    name = r'"[bold]:fire:\u001b[2J\n"'
    out = command(f"run {STALE} --set 'requests.0.id={name}'").out
    assert "error[stale-page]: [bold]:fire:\\x1b[2J\\n loads" in out
    assert "\x1b" not in out + command(f"run {STALE} --set 'a\x1b=1'").err


def process(arguments, **streams):
    return subprocess.Popen([sys.executable, *shlex.split(arguments)], cwd=ROOT, **streams)


def test_a_plain_run_imports_neither_torch_nor_numpy():
    ran = process(f"-X importtime -m sim run {STALE}", stderr=subprocess.PIPE, text=True)
    imported = {line.split("|")[-1].strip() for line in ran.communicate()[1].splitlines()}
    assert "simpy" in imported
    assert not imported & {"torch", "triton", "numpy"}


def test_a_terminal_gets_a_progress_bar_and_json_stays_clean(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal, its_end = pty.openpty()
    ran = process(f"-m sim run {STALE} --fixed --json", stdout=subprocess.PIPE, stderr=its_end)
    assert json.loads(ran.communicate()[0])["status"] == "clean"
    shown = os.read(terminal, 1 << 16).decode()
    os.close(terminal)
    os.close(its_end)
    assert "requests" in shown
    assert "1/1" in shown


@pytest.mark.parametrize("flag", ["", "--json"])
def test_a_closed_pipe_is_no_traceback(flag):
    ran = process(f"-m sim run {STALE} {flag}", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    ran.stdout.close()
    assert ran.stderr.read() == b""
    assert ran.wait() == -signal.SIGPIPE


def test_a_cross_check_without_torch_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    ran = command(f"run {STALE} --cross-check")
    assert ran.status == 2
    assert "pip install '.[kernels]'" in ran.err


def test_a_run_that_prints_json_imports_no_other_command_and_no_report_for_people():
    script = (
        "import atexit, sys; from sim.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    command = [sys.executable, "-c", script, "run", "stale-page-reuse", "--json"]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = set(ran.stderr.split())
    commands = {f"sim.cli.{home.partition('.')[0]}" for home in COMMANDS.values()}
    assert imported & commands == {"sim.cli.replay"}
    assert not imported & {"rich", "sim.report.terminal", "sim.engines.planning"}


def test_every_command_is_listed_under_its_own_name():
    assert [cli.commands[name].name for name in COMMANDS] == list(COMMANDS)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Commands run in this empty folder."""
    monkeypatch.setattr("tests.support.ROOT", tmp_path)
    return tmp_path


def shrunk_to(arguments):
    return json.loads(command(f"shrink {arguments} --seconds 0.01 --json").out)["scenario"]


def test_a_shrink_without_out_keeps_what_earlier_ones_wrote(folder):
    earlier = [folder / f"{STALE}-shrunk.toml", folder / f"{STALE}-shrunk-2.toml"]
    for path in earlier:
        assert shrunk_to(STALE) == path.name
        assert sim.run(path).kinds == ["stale-page"]
        path.write_text("edited")
    assert shrunk_to(STALE) == f"{STALE}-shrunk-3.toml"
    assert [path.read_text() for path in earlier] == ["edited", "edited"]
    assert shrunk_to(f"{STALE} --out {earlier[0].name}") == earlier[0].name
    assert sim.run(earlier[0]).kinds == ["stale-page"]


def test_a_shrink_keeps_the_result_of_one_that_ended_while_it_ran(folder, monkeypatch):
    taken, real = folder / f"{STALE}-shrunk.toml", shrink.shrink
    monkeypatch.setattr(shrink, "shrink", lambda *given: taken.write_text("other") and real(*given))
    assert (shrunk_to(STALE), taken.read_text()) == (f"{STALE}-shrunk-2.toml", "other")


SWEEP = "sweep ring-overwrite --jobs 1 --json --grid seed=1..3"


@pytest.fixture
def journal(folder, monkeypatch):
    """A sweep that was interrupted after two rows has left it."""
    real = sweep._run_cell

    def interrupted(job):
        if job[0].seed == 3:
            raise KeyboardInterrupt
        return real(job)

    with monkeypatch.context() as patch:
        patch.setattr(sweep, "_run_cell", interrupted)
        assert command(SWEEP).status == 130
    (path,) = folder.iterdir()
    return path


@pytest.mark.parametrize("other", [",9", " --fixed", " --set config.max_num_seqs=7"])
def test_a_sweep_keeps_the_hidden_journal_of_another(other, journal, folder):
    assert json.loads(command(SWEEP + other).out)["rows"][2]["settings"] == {"seed": 3}
    assert json.loads(command(SWEEP).out)["resumed"] == 2
    assert not list(folder.iterdir())


def test_a_journal_gives_no_row_to_another_scenario(journal):
    assert json.loads(command(f"{SWEEP} --journal {journal} --fixed").out)["resumed"] == 0
    assert json.loads(command(f"{SWEEP} --journal {journal}").out)["resumed"] == 2


def test_a_hidden_journal_of_the_first_release_is_resumed(journal, folder):
    journal.rename(folder / f".kvsan-sweep-{sweep.fingerprint('ring-overwrite', None)[:12]}.jsonl")
    assert json.loads(command(SWEEP).out)["resumed"] == 2
    assert not list(folder.iterdir())
