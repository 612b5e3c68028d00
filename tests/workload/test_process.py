"""The program among pipes, signals and disks."""

import gzip
import json
import os
import re
import resource
import signal
import subprocess
import sys
import time

import pytest

from tests.support import ROOT
from tests.workload.samples import TIMED

RUN = [sys.executable, "-m", "sim", "run", "stale-page-reuse", "--fixed"]
LONG = ["--set=requests=[]", "--set=workload.synthetic={count=1000000, prompt=9, output=9}"]
PIPES = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def small_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def test_a_gzipped_trace_comes_through_standard_input():
    piped = gzip.compress(TIMED["mooncake.jsonl"].encode())
    arguments = ["--trace", "-", "--set=config.num_blocks=999", "--json"]
    done = subprocess.run([*RUN, *arguments], input=piped, **PIPES)
    assert json.loads(done.stdout)["stats"]["requests_finished"] == 3


def test_a_comparison_refuses_a_pipe_before_it_runs():
    arguments = [*RUN, "--trace=-", "--compare=design.zeroing"]
    done = subprocess.run(arguments, input=TIMED["vidur.csv"].encode(), **PIPES)
    assert (done.returncode, b"save it as a file" in done.stderr) == (2, True)


@pytest.mark.parametrize("closed", [1, 2])
def test_a_closed_stream_leaves_the_exit_status(closed):
    done = subprocess.run(RUN, preexec_fn=lambda: os.close(closed), **PIPES)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ctrl_c_during_the_imports_prints_no_traceback():
    program = (
        "import os, sys\n"
        "sys.addaudithook(lambda event, about: event == 'import' and about[0] == 'sim.errors'"
        " and os.kill(os.getpid(), 2))\n"
        "import runpy; runpy.run_module('sim', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", program], preexec_fn=_hear_signals, **PIPES)
    assert (done.returncode, done.stderr) == (130, b"interrupted\n")


def _hear_signals():
    """A test run in the background inherits them ignored."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_recording_leaves_no_file(tmp_path, number):
    arguments = [*RUN, *LONG, "--record", tmp_path / "steps.jsonl"]
    with subprocess.Popen(arguments, preexec_fn=_hear_signals, **PIPES) as process:
        while not os.listdir(tmp_path) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        errors = process.communicate()[1]
    assert (process.returncode, errors.strip(), os.listdir(tmp_path)) == (130, b"interrupted", [])


def test_a_full_disk_leaves_no_recording(tmp_path):
    """The run goes on to its verdict, so it has to be short."""
    arguments = [*RUN, *LONG, "--limit=300", "--record", tmp_path / "steps.jsonl"]
    done = subprocess.run(arguments, preexec_fn=small_disk, **PIPES)
    assert (done.returncode, os.listdir(tmp_path)) == (2, [])
    assert b"cannot write the file" in done.stderr


def test_a_full_disk_under_a_long_trace_is_named():
    trace = TIMED["vidur.csv"] + "2,5,5\n" * 140_000
    done = subprocess.run([*RUN, "--trace=-"], input=trace.encode(), preexec_fn=small_disk, **PIPES)
    assert done.returncode == 2
    assert b"cannot keep the rows in a temporary file" in done.stderr


def test_a_closed_pipe_ends_the_program_quietly_and_spares_the_recording(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*RUN, "--record", tmp_path / "s.json"], **PIPES | {"stdout": writing})
    os.close(writing)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, b"")
    assert json.loads((tmp_path / "s.json").read_text())["steps"]


@pytest.mark.parametrize(
    ("name", "reader"), [("azure-2023.csv", "table"), ("mooncake.jsonl", "records")]
)
def test_a_run_imports_only_the_reader_of_its_format(save, name, reader):
    timed = [sys.executable, "-X", "importtime", *RUN[1:], "--trace", save(TIMED[name])]
    imports = subprocess.run(timed, text=True, **PIPES).stderr
    imported = set(re.findall(r"sim\.workload\.(\w+)", imports))
    assert imported & {"table", "records", "aiperf", "chats", "results", "turns"} == {reader}
