"""Threads that cannot hang a test run."""

import threading
import time
from concurrent.futures import Future

PATIENCE = 20


def in_thread(work):
    """Unlike an executor's, this thread cannot keep a test run that has deadlocked from ending."""
    future = Future()

    def run():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def all_at_once(works):
    barrier = threading.Barrier(len(works))
    futures = [in_thread(lambda work=work: (barrier.wait(), work())[1]) for work in works]
    return [future.result(PATIENCE) for future in futures]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)
