"""Worker threads that Ctrl-C does not have to wait for.

XLA cannot be interrupted, and Python would wait for a ThreadPoolExecutor before it exits, however
long a compilation or a step takes. So these threads are daemons.
"""

import atexit
import queue
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

NAME = "jaxdpr worker"
GRACE_SECONDS = 1.0


class Threads:
    """Threads that share one queue of tasks.

    Each has a number from `seats`, such as the index of its device, and passes it to its tasks.
    """

    def __init__(self, seats: Sequence[int]) -> None:
        self.seats, self.closed = seats, False
        self.threads: list[threading.Thread] = []
        self.tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def submit(self, task: Callable[[int], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        self.tasks.put((future, task))
        if len(self.threads) < len(self.seats):
            seat = self.seats[len(self.threads)]
            self.threads.append(
                threading.Thread(target=self._serve, name=NAME, args=[seat], daemon=True)
            )
            self.threads[-1].start()
        return future

    def _serve(self, seat: int) -> None:
        for future, task in iter(self.tasks.get, None):
            if self.closed:
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(task(seat))
                except Exception as error:
                    future.set_exception(error)

    def close(self) -> None:
        self.closed = True
        for _ in self.threads:
            self.tasks.put(None)
        if isinstance(sys.exception(), Exception | None):  # not Ctrl-C
            for thread in self.threads:
                thread.join()


@atexit.register
def _leave_cleanly() -> None:
    """Wait for the threads at exit, because XLA aborts if Python shuts down while it is running.

    After Ctrl-C, wait only briefly, and then end the process by the signal.
    """
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for thread in [thread for thread in threading.enumerate() if thread.name == NAME]:
        thread.join(GRACE_SECONDS if interrupted else None)
        if thread.is_alive():
            sys.stdout.flush()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
