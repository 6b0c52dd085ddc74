import socket
import subprocess
import sys

import pytest

import twin
from twin.datasets import cluster
from twin.datasets.job import job_in_worker

distributed = pytest.importorskip("distributed")


@pytest.fixture
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp://"}
    # With no address for the dashboard, Dask still serves its health pages, on all interfaces.
    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs=loopback, **options) as running:
        yield running.scheduler_address


@pytest.fixture
def workers(scheduler, tmp_path):
    command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler, "--nthreads=1"]
    command += ["--host=127.0.0.1", "--no-nanny", "--no-dashboard"]
    command += ["--dashboard-address=127.0.0.1:0", f"--local-directory={tmp_path / 'dask'}"]
    processes = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
    try:
        with distributed.Client(scheduler) as client:
            client.wait_for_workers(2, timeout=120)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_killed_worker_changes_nothing(scheduler, workers, tmp_path, reference, contents):
    def kill_one(done, total):
        if done == 100:
            workers[0].kill()

    folder = tmp_path / "set"
    options = {"scheduler": scheduler, "runs_per_shard": 10}
    twin.generate("magnet-array", folder, 400, 7, progress=kill_one, **options)
    assert workers[0].poll() is not None
    assert twin.generate("magnet-array", folder, 400, 7, **options).made == 0
    assert contents(folder) == reference


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_S", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(twin.InputError, match=f"{address}: no Dask scheduler answers"):
            twin.generate("magnet-array", tmp_path, scheduler=address)


def test_a_worker_without_the_shared_disk_says_so(tmp_path):
    with pytest.raises(twin.InputError, match="a worker cannot see"):
        job_in_worker(tmp_path, "any")
