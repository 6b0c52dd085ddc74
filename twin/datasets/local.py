"""Making shards on this machine's cores.

Threads cost nothing to start, and the kernels release the GIL. But Python's share of a shard keeps
them from filling many cores, so on a long job that leaves cores idle each thread starts a process
and hands its shards on. These are plain subprocesses: unlike those of `multiprocessing`, they do
not run the user's script again, and they end when their parent's pipe closes, however it died.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue

from threadpoolctl import threadpool_limits

from twin.datasets.job import Job, job_in_worker
from twin.datasets.manifest import Span
from twin.kernels.threads import get_threads, set_threads

# Processes start once the idle time still to come, per core, is over what starting one takes.
_WORTH_A_PROCESS_S = 1.5
# Otherwise glibc hands each batch's memory back, and the next batch waits for new pages.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
_LONGEST_ANSWER = 16
_SERVE = "from twin.datasets.local import serve; serve()"


def on_this_machine(job: Job, spans: Sequence[Span], workers: int) -> Generator[tuple[Span, bool]]:
    """Each span as it is finished, and whether its shard had to be made."""
    count = min(workers, len(spans))
    todo, outgrown = iter(list(spans)), threading.Event()
    results: SimpleQueue[tuple[Span, bool] | BaseException] = SimpleQueue()

    def work(may_hand_on: bool) -> None:
        try:
            with _Process(job) as process:
                for span in todo:
                    maker = process if may_hand_on and outgrown.is_set() else job
                    results.put((span, maker.ensure(span)))
        except BaseException as error:
            results.put(error)

    with ExitStack() as stack:
        stack.callback(set_threads, get_threads())
        set_threads(workers // count)
        stack.enter_context(threadpool_limits(1))
        pool = stack.enter_context(ThreadPoolExecutor(count, "magtwin-shard"))
        stack.callback(list, todo)  # After Ctrl-C or a failure, leave the threads nothing to do.
        for number in range(count):
            pool.submit(work, number > 0)
        pace = _Pace(count)
        for left in reversed(range(len(spans))):
            if isinstance(result := results.get(), BaseException):
                raise result
            if pace.idle_time_ahead(result[1], left) > _WORTH_A_PROCESS_S:
                outgrown.set()
            yield result


class _Pace:
    """How well the threads have used their cores since they began to make shards."""

    def __init__(self, threads: int) -> None:
        self._threads, self._made = threads, 0
        self._began = time.perf_counter(), time.process_time()

    def idle_time_ahead(self, made: bool, left: int) -> float:
        self._made += made
        now = time.perf_counter(), time.process_time()
        if self._made <= self._threads:  # The first shards may wait for the compiler.
            self._began = now
        if self._made < 2 * self._threads:
            return 0
        wall, busy = (end - start for start, end in zip(self._began, now, strict=True))
        return (wall - busy / self._threads) * left / (self._made - self._threads)


class _Process(ExitStack):
    """A worker, started when it is first needed."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self._process: subprocess.Popen[bytes] | None = None

    def ensure(self, span: Span) -> bool:
        with suppress(OSError):
            process = self._process = self._process or self._start()
            assert process.stdin and process.stdout
            process.stdin.write(f"{span.role} {span.start} {span.stop}\n".encode())
            # In one read: `readline` would wait for the GIL after each byte.
            if answer := process.stdout.read(_LONGEST_ANSWER).strip():
                return answer == b"made"
        # It was killed, lacks a part that the user's script registered, or met an error that this
        # will raise again.
        return self._job.ensure(span)

    def _start(self) -> subprocess.Popen[bytes]:
        job = self._job
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVE, job.folder, job.manifest.fingerprint],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_KEEP_MEMORY | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        return self.enter_context(process)


def serve() -> None:
    """A worker process: one line in and one line out for each shard."""
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # Whatever a user's part prints is no answer.
    job = job_in_worker(Path(sys.argv[1]), sys.argv[2])
    for role, start, stop in map(str.split, sys.stdin):
        made = job.ensure(Span(role, int(start), int(stop)))
        answers.write(b"made\n" if made else b"kept\n")
