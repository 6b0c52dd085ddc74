from pathlib import Path

import twin


def test_generate_writes_resumes_and_refuses(cli):
    command = ["generate", "magnet-array", "--runs", 30, "--seed", 4, "--out", "set"]
    quiet = ["--set", "sensors.array.noise_uT=1"]
    first = cli(*command, *quiet, "--workers", 2, "--json")
    assert (first.status, first.json["runs"], first.json["made"]) == (0, 30, 1)
    bench = twin.load_bench("magnet-array", quiet[1:])
    assert twin.open_dataset("set").identical(twin.simulate(bench, 30, 4))
    assert "0 made, 1 kept" in cli(*command, *quiet).out
    other = cli(*command)
    assert (other.status, other.out, other.err.count("\n")) == (2, "", 1)
    assert "another bench" in other.err


def test_init_copies_a_bench_and_keeps_the_users_edits(cli):
    assert cli("init", "plates", "--json").json == {"path": "plates.toml"}
    assert twin.load_bench("plates.toml") == twin.load_bench("plates")
    Path("plates.toml").write_text("mine")
    assert cli("init", "plates").status == 2
    assert Path("plates.toml").read_text() == "mine"
    assert cli("init", "plates", "--overwrite").status == 0
    cli("init", "magnet-array", "--out", "a.toml", "--set", "sensors.array.rate_Hz=20")
    assert twin.load_bench("a.toml").rate == 20
    assert "did you mean plates?" in cli("init", "plats").err
