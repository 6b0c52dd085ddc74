import pytest

import twin


@pytest.fixture(scope="session")
def contents():
    return lambda folder: {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.fixture(scope="session")
def reference(contents, tmp_path_factory):
    """The files of 400 runs of magnet-array with seed 7, ten to a shard, made by one worker."""
    folder = tmp_path_factory.mktemp("reference")
    twin.generate("magnet-array", folder, 400, 7, workers=1, runs_per_shard=10)
    return contents(folder)
