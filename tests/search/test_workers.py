"""A worker is killed in mid-run, on local processes and on a real Ray cluster: no case is lost."""

import json
import os
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from tempfile import TemporaryDirectory

import pytest

from sim.errors import InputError
from sim.search.workers import in_order, open_workers
from tests.support import ROOT, command

# The first worker to be asked often enough dies, as if the kernel had killed it.
PLUGIN = """
import itertools, os, signal
import sim

calls = itertools.count()

@sim.policy("zeroing")
def mortal():
    if next(calls) == {after}:
        try:
            os.close(os.open({marker!r}, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return True
        os.kill(os.getpid(), signal.SIGKILL)
    return True
"""
SEARCHES = {
    "fuzz": ("fuzz --set design.preempted_keys=drop-unwritten --cases 500", 200),
    "sweep": ("sweep stale-page-reuse --grid config.num_blocks=6..35", 7),
}
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def require_ray():
    if find_spec("ray") is None and not os.environ.get("KVSAN_REQUIRE_RAY"):
        pytest.skip("Ray is not installed: pip install '.[ray]'")


@pytest.fixture(scope="module")
def cluster():
    """Its address, and its home folder, where Ray may keep a token for its clients."""
    require_ray()
    with (
        TemporaryDirectory(prefix="ray") as scratch,
        subprocess.Popen(
            [sys.executable, ROOT / "tests/search/ray_head.py"],
            env=os.environ | LOOPBACK | {"RAY_TMPDIR": scratch, "HOME": scratch},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as head,
    ):
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        yield address, scratch


def search(name, where, folder):
    arguments, after = SEARCHES[name]
    (folder / "mortal.py").write_text(PLUGIN.format(after=after, marker=str(folder / "died")))
    words = f"{arguments} {where} --plugin mortal.py --set design.zeroing=mortal --json".split()
    ran = subprocess.run(
        [sys.executable, "-m", "sim", *words],
        cwd=folder,
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout) | {"seconds": None}


def survives_a_death(name, where, folder):
    despite_it = search(name, where, folder)
    return (folder / "died").exists() and despite_it == search(name, "--jobs 1", folder)


@pytest.mark.parametrize("name", SEARCHES)
def test_processes_lose_no_case(name, tmp_path):
    assert survives_a_death(name, "--jobs 2", tmp_path)


def test_a_ray_cluster_loses_no_case(cluster, tmp_path, monkeypatch):
    address, home = cluster
    monkeypatch.setenv("HOME", home)
    for name in SEARCHES:
        (tmp_path / name).mkdir()
        assert survives_a_death(name, f"--cluster {address}", tmp_path / name)


def test_bad_input_on_a_ray_worker_is_named_as_it_is_locally(cluster, tmp_path):
    address, home = cluster
    program = f"""
import sim
from sim.search.workers import in_order, open_workers
try:
    with open_workers(cluster={address!r}) as workers:
        next(in_order(workers, sim.load, ['nowhere.toml']))
except sim.InputError as error:
    print(error)
"""
    environment = os.environ | LOOPBACK | {"HOME": home}
    out = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    assert out == b"nowhere.toml: no such file\n"


def test_an_address_without_a_cluster_is_named_at_once():
    require_ray()
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        ran = command(f"fuzz --cluster 127.0.0.1:{unused.getsockname()[1]}")
    assert (ran.status, "cannot reach a Ray cluster" in ran.err) == (2, True)


def test_a_worker_is_not_waited_for_past_the_deadline():
    with open_workers(2) as workers, pytest.raises(TimeoutError):
        next(in_order(workers, time.sleep, [3600], deadline=time.time()))


def test_a_job_that_kills_every_worker_is_a_clear_error(monkeypatch):
    monkeypatch.setattr("sim.search.workers.MAX_RETRIES", 1)
    with open_workers(2) as workers, pytest.raises(InputError, match="a worker died 2 times"):
        next(in_order(workers, os._exit, [1]))
