"""Making shards on this machine's cores.

Threads cost nothing to start, and the kernels release the GIL. But Python's share of a shard keeps
them from filling many cores, so a thread that has much waiting ahead starts a process and hands its
shards on. These are plain subprocesses: unlike those of `multiprocessing`, they do not run the
user's script again, and they end when their parent's pipe closes, however it died.
"""

import os
import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from operator import length_hint
from pathlib import Path
from queue import SimpleQueue

from threadpoolctl import threadpool_limits

from twin.datasets.job import Job, job_in_worker
from twin.datasets.manifest import Span
from twin.kernels.threads import get_threads, set_threads

_WORTH_A_PROCESS_S = 1.0  # About what it takes to start one.
_LONGEST_ANSWER = 16
_SERVE = "from twin.datasets.local import serve; serve()"


def on_this_machine(job: Job, spans: Sequence[Span], workers: int) -> Generator[tuple[Span, bool]]:
    """Each span as it is finished, and whether its shard had to be made."""
    count = min(workers, len(spans))
    todo = iter(list(spans))
    results: SimpleQueue[tuple[Span, bool] | BaseException] = SimpleQueue()

    def work(may_hand_on: bool) -> None:
        try:
            with _Process(job) as process:
                maker: Job | _Process = job
                pace = _Pace()
                for span in todo:
                    results.put((span, made := maker.ensure(span)))
                    waiting = pace.waiting_ahead(length_hint(todo) / count)
                    if may_hand_on and made and waiting > _WORTH_A_PROCESS_S:
                        maker = process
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
        for _ in spans:
            if isinstance(result := results.get(), BaseException):
                raise result
            yield result


class _Pace:
    """How long this thread has waited for each shard so far, which is mostly for the GIL."""

    def __init__(self) -> None:
        self._shards, self._began = 0, time.perf_counter() - time.thread_time()

    def waiting_ahead(self, left: float) -> float:
        """Call it after each shard, with the number that this thread has still to do."""
        self._shards += 1
        return (time.perf_counter() - time.thread_time() - self._began) * left / self._shards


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
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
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
