import os
import random
import subprocess
import sys
import time
import tracemalloc

import pytest

import twin
from twin.datasets import local
from twin.datasets.job import Job
from twin.sources.dipole import Dipole


def generate(folder, runs=400, seed=7, **options):
    return twin.generate("magnet-array", folder, runs, seed, runs_per_shard=10, **options)


def in_a_script(folder, before="", runs=400):
    """As users write one: with no `if __name__` guard. It prints a line for each shard."""
    script = folder.with_suffix(".py")
    script.write_text(f"""import twin, twin.datasets.local
{before}
print("started")
twin.generate("magnet-array", {str(folder)!r}, {runs}, 7, workers=2, runs_per_shard=10,
              progress=lambda done, total: print(done, flush=True))""")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, script], **pipes)


@pytest.fixture
def made_here(monkeypatch):
    """Worker processes start after one shard. Yields the shards that this process saw to itself."""
    spans, ensure = [], Job.ensure
    monkeypatch.setattr(local, "_WORTH_A_PROCESS_S", -1e9)
    monkeypatch.setattr(Job, "ensure", lambda job, span: spans.append(span) or ensure(job, span))
    return spans


def test_threads_give_the_same_files_and_start_no_process(
    tmp_path, reference, contents, monkeypatch
):
    monkeypatch.setattr(local._Pace, "waiting_ahead", lambda *_: 0.5)
    monkeypatch.setattr(local._Process, "_start", lambda _: pytest.fail("started a process"))
    threads, seen = twin.get_threads(), []
    generate(tmp_path, workers=3, progress=lambda *counts: seen.append(counts))
    assert contents(tmp_path) == reference
    assert seen == [(done, 400) for done in range(10, 401, 10)]
    assert twin.get_threads() == threads


def test_processes_give_the_same_files(tmp_path, reference, contents, made_here):
    generate(tmp_path, workers=2)
    assert contents(tmp_path) == reference
    assert len(made_here) < 40


def test_processes_are_for_long_jobs_on_which_threads_wait(monkeypatch):
    def waiting(busy, left):
        clock = [0.0]
        monkeypatch.setattr(time, "perf_counter", lambda: 7 + clock[0])
        monkeypatch.setattr(time, "thread_time", lambda: clock[0] * busy)
        pace = local._Pace()
        for clock[0] in range(1, 20):  # A shard each second.
            ahead = pace.waiting_ahead(left)
        return ahead

    assert waiting(busy=1, left=1000) == 0
    assert waiting(busy=0.5, left=1000) == pytest.approx(500)
    assert waiting(busy=0.5, left=1) < local._WORTH_A_PROCESS_S


def test_a_part_that_only_the_script_knows_is_made_in_its_process(tmp_path, made_here, monkeypatch):
    monkeypatch.setitem(twin.SOURCES._kinds, "mine", Dipole)
    mine = {"kind": "mine", "moment_Am2": [0, 0, 1], "position_m": [0, 0, -0.2]}
    bench = twin.load_bench("magnet-array", {"sources.other": mine})
    done = twin.generate(bench, tmp_path, 40, workers=2, runs_per_shard=2)
    assert twin.open_dataset(done).identical(twin.simulate(bench, 40))
    assert len(made_here) == 20


def test_a_script_needs_no_guard(tmp_path, reference, contents):
    with in_a_script(tmp_path / "set", "twin.datasets.local._WORTH_A_PROCESS_S = -1e9") as child:
        out, err = child.communicate()
    assert (child.returncode, err, out.count("started")) == (0, "", 1)
    assert contents(tmp_path / "set") == reference


def test_repeating_extends_and_mends(tmp_path, reference, contents):
    assert generate(tmp_path, 15).made == 2
    assert generate(tmp_path).made == 39
    assert contents(tmp_path) == reference
    gone, short, flipped, swapped, other = sorted(tmp_path.glob("*.nc"))[3:8]
    gone.unlink()
    short.write_bytes(short.read_bytes()[:-1])
    flipped.write_bytes(b"\x88" + flipped.read_bytes()[1:])
    swapped.write_bytes(other.read_bytes())
    with pytest.raises(twin.InputError, match=f"{gone.name}: is missing; repeat generate"):
        twin.open_dataset(tmp_path)
    fewer = generate(tmp_path, 5)
    assert (fewer.runs, fewer.made) == (400, 4)
    assert contents(tmp_path) == reference


def test_an_interruption_leaves_what_was_there(tmp_path):
    def interrupt(done, total):
        if done > 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generate(tmp_path, 10**5, progress=interrupt)
    with pytest.raises(twin.InputError, match="unfinished"):
        twin.open_dataset(tmp_path)
    assert generate(tmp_path, 15).made == 1
    with pytest.raises(KeyboardInterrupt):
        generate(tmp_path, 10**5, progress=interrupt)
    assert twin.open_dataset(tmp_path).identical(twin.simulate("magnet-array", 15, 7))


def test_killing_at_random_moments_changes_nothing(tmp_path, reference, contents, kills=3):
    folder, moments = tmp_path / "set", random.Random(0)
    for _ in range(kills):
        with in_a_script(folder, runs=10**5) as child:
            for _ in range(2 + len(list(folder.glob("*.nc")))):
                assert child.stdout.readline()
            time.sleep(moments.uniform(0, 0.02))
            child.kill()
    assert generate(folder).made < 40
    assert contents(folder).items() >= reference.items()
    assert not list(folder.glob(".partial*"))


def test_a_second_writer_is_refused(tmp_path, reference, contents):
    def second_writer(done, total):
        if done == 10:
            with in_a_script(tmp_path / "set") as child:
                assert "another process is writing" in child.communicate()[1]

    generate(tmp_path / "set", progress=second_writer)
    assert contents(tmp_path / "set") == reference


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_a_full_disk_is_named_and_costs_no_shard(tmp_path, reference, contents):
    import resource

    generate(tmp_path, 35)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    size = len(reference["measurement-000000030-000000039.nc"])
    for room in (0, 100, size // 3, size // 2, size - 3000, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            with pytest.raises(twin.InputError, match=r"cannot write .*\.nc: File too large"):
                generate(tmp_path, 40)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(tmp_path) == before
        assert not list(tmp_path.glob(".partial*"))
    generate(tmp_path)
    assert contents(tmp_path) == reference


def test_memory_does_not_grow_with_the_runs(tmp_path):
    peaks = []
    for runs in (2000, 4000, 40_000):  # The first only warms up.
        tracemalloc.start()
        twin.generate("magnet-array", tmp_path / str(runs), runs, workers=1, runs_per_shard=2000)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_another_bench_seed_or_simulator_is_refused(tmp_path, contents, monkeypatch):
    generate(tmp_path, 5)
    before = contents(tmp_path)
    with pytest.raises(twin.InputError, match="holds seed 7, not 8"):
        generate(tmp_path, seed=8)
    noisier = twin.load_bench("magnet-array", ["sensors.array.noise_uT=5"])
    with pytest.raises(twin.InputError, match=r"differs in sensors\.array\.noise_uT;"):
        twin.generate(noisier, tmp_path, seed=7)
    changed = twin.simulate(noisier, 1, 7)
    monkeypatch.setattr("twin.datasets.generation.simulate", lambda *_: changed)
    with pytest.raises(twin.InputError, match="does not give the runs that are there"):
        generate(tmp_path)
    assert contents(tmp_path) == before


def test_a_users_files_are_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(twin.InputError, match=r"holds other files, such as notes\.txt"):
        generate(tmp_path)
    with pytest.raises(twin.InputError, match="is a file"):
        generate(tmp_path / "notes.txt")
    with pytest.raises(twin.InputError, match="cannot write"):
        generate(tmp_path / "notes.txt" / "set")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"runs": 0}, "runs: needs a whole number"),
        ({"runs": 1e3}, "runs: needs a whole number"),
        ({"runs": 10**30}, "over the limit"),
        ({"seed": 0.5}, "seed: needs a whole number"),
        ({"workers": -1}, "workers: needs a whole number"),
        ({"workers": 10**6}, "over the limit"),
        ({"workers": 2, "scheduler": "127.0.0.1:1"}, "not both"),
    ],
)
def test_bad_options_are_named(tmp_path, options, cause):
    with pytest.raises(twin.InputError, match=cause):
        generate(tmp_path, **options)
    assert not list(tmp_path.glob("[!.]*"))


def test_a_shard_holds_no_more_than_a_batch(tmp_path):
    """Or a slow bench's few long shards would leave workers idle."""
    slow = {"sensors.cube.bandwidth_Hz": 20}
    bench = twin.load_bench("iron-balls", slow | {"procedure.calibration.runs": 0})
    assert 1 < (batch := bench.dry_run.runs_at_once) < 10
    assert twin.generate(bench, tmp_path, batch + 1, workers=1).shards == 2
