"""Running a function as several ranks, and the system packages that this needs."""

import multiprocessing
import os
import shutil
import socket
import subprocess
import time
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest

import lazyops

FORK = multiprocessing.get_context("fork")


def unavailable(what):
    reason = f"{what} is missing: see scripts/system-packages"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def plugin_path(name):
    """The file of a built-in plugin that may not have been built. Does not load it."""
    for folder in lazyops.__path__:
        if (path := Path(folder, "plugins", f"lib{name}.so")).exists():
            return path
    return unavailable(f"the plugin {name}")


@pytest.fixture
def gloo():
    plugin_path("gloo_ops")


def run_ranks(size, function, *, killed=(), timeout=120):
    """Call function(rank) in `size` forked processes, and return what each returned.

    The ranks in `killed` must end by SIGKILL, and all others with status 0.
    """

    def main(rank, pipe):
        try:
            pipe.send((function(rank), None))
        except BaseException:
            pipe.send((None, f"rank {rank}: {traceback.format_exc()}"))

    def outcome(pipe):
        assert pipe.poll(max(0, end - time.monotonic())), "a rank hangs"
        try:
            return pipe.recv()
        except EOFError:
            return None, None

    end = time.monotonic() + timeout
    processes, pipes = [], []
    try:
        for rank in range(size):
            ours, theirs = FORK.Pipe(duplex=False)
            process = FORK.Process(target=main, args=(rank, theirs))
            with theirs, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                process.start()
            processes.append(process)
            pipes.append(ours)
        results, failures = zip(*map(outcome, pipes), strict=True)
        for process in processes:
            process.join(30)
        assert not any(failures), "\n".join(filter(None, failures))
        statuses = [process.exitcode for process in processes]
        assert statuses == [-9 if rank in killed else 0 for rank in range(size)]
        return list(results)
    finally:
        for process, pipe in zip(processes, pipes, strict=True):
            process.kill()
            process.join()
            pipe.close()


@contextmanager
def redis_server(folder, *options):
    """Start Redis on a free loopback port, and yield that port."""
    plugin_path("redis_store")
    program = shutil.which("redis-server") or unavailable("redis-server")
    # Another process may take the port between our look and the server's start.
    for _ in range(5):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                if any("Ready to accept" in line for line in server.stdout):
                    yield port
                    return
            finally:
                server.kill()
    pytest.fail("redis-server did not start")


@pytest.fixture(scope="session")
def redis_port(tmp_path_factory):
    with redis_server(tmp_path_factory.mktemp("redis")) as port:
        yield port
