import os
import subprocess
import sys

CALLER = """
from callee import factor
from twin.compiled import compiled

@compiled
def scaled(x):
    return factor() * x

print(scaled(2.0), len(scaled.stats.cache_hits))
"""

ALLOCATING = """
import sys
import numpy as np
from twin.compiled import compiled

@compiled
def used(text):
    return np.empty(len(text)), hash(text)

array, number = used("abc")
print(len(array), number == hash("abc"), "numba.np.linalg" in sys.modules)
"""


def test_the_disk_cache_follows_a_callee_in_another_file(tmp_path):
    def run(factor):
        callee = f"from twin.compiled import inlined\n@inlined\ndef factor():\n    return {factor}"
        (tmp_path / "callee.py").write_text(callee)
        command = [sys.executable, "-B", tmp_path / "caller.py"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    (tmp_path / "caller.py").write_text(CALLER)
    assert [run(3), run(3), run(5)] == [["6.0", "0"], ["6.0", "1"], ["10.0", "0"]]


def test_code_from_the_cache_allocates_and_hashes_without_the_compiler(tmp_path):
    """A symbol that only the compiler registers would abort the process."""
    (tmp_path / "caller.py").write_text(ALLOCATING)
    command = [sys.executable, "-B", tmp_path / "caller.py"]
    runs = [subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2)]
    assert [run.stdout.split() for run in runs] == [["3", "True", "True"], ["3", "True", "False"]]


def test_it_runs_where_neither_the_package_nor_the_home_can_be_written(tmp_path):
    """A file in a folder's place stops even root."""
    blocked = tmp_path / "__pycache__"
    blocked.write_text("")
    (tmp_path / "callee.py").write_text("import numba\nfactor = numba.njit(lambda: 3)")
    (tmp_path / "caller.py").write_text(CALLER)
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    command = [sys.executable, "-B", tmp_path / "caller.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | homes)
    assert done.stdout.split() == ["6.0", "0"], done.stderr
    assert ("set NUMBA_CACHE_DIR" in done.stderr) == (sys.platform != "win32")
