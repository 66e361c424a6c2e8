"""Nets beside other threads, signals, forks and the end of the process."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lazyops import Net, Workspace
from support import run_python


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_a_blocked_operator_keeps_its_input_while_other_threads_go_on(probe_registry, tmp_path):
    workspace = Workspace(registry=probe_registry)
    workspace["x"] = np.arange(1000)
    net = Net()
    net.probe.Wait("x", "y", started=tmp_path / "started", until=tmp_path / "go")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(workspace.run, net)
        wait_until((tmp_path / "started").exists)
        workspace["x"] = np.zeros(1000, int)
        del workspace["x"]
        (tmp_path / "go").touch()
        running.result()
    assert workspace["y"].tolist() == list(range(1000))


def test_small_operators_are_atomic_and_one_net_takes_turns():
    workspace = Workspace()
    workspace.update(total=0, one=1)
    net = Net()
    net.Add(["total", "one"], "total")
    shared = workspace.create_net(net)
    nets = [shared, shared, workspace.create_net(net), Workspace(workspace).create_net(net)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda created: created.run(50_000), nets))
    assert workspace["total"] == 200_000


def test_feeding_under_a_running_net_is_safe():
    workspace = Workspace()
    workspace["x"] = np.ones(1, np.float32)
    net = Net()
    net.Scale(net.Relu("x", "y"), "y", scale=2.0)
    with ThreadPoolExecutor() as pool:
        running = [pool.submit(workspace.create_net(net).run, 3000) for _ in range(2)]
        sizes = np.random.default_rng(0)
        while not all(run.done() for run in running):
            workspace["x"] = np.ones(sizes.choice([0, 3, 9000, 40_000]), np.float32)
            assert workspace.get("y", np.ones(0)).size in (0, 1, 3, 9000, 40_000)
        assert [run.result() for run in running] == [None, None]


def test_poll_ends_a_run(probe_registry, tmp_path):
    workspace = Workspace(registry=probe_registry)
    workspace["x"] = 1.0
    blocked, endless = Net(), Net()
    blocked.probe.Wait("x", "y", started=tmp_path / "started", until=tmp_path / "never")
    endless.Copy("x", "y")

    def stop():
        raise LookupError("enough")

    for net in (blocked, endless):
        with pytest.raises(LookupError, match="enough"):
            workspace.create_net(net).run(10**15, poll=stop)


PROLOGUE = """
        import os, signal, sys, threading, time, numpy as np, lazyops
        lazyops.register(sys.argv[1])
        workspace, net = lazyops.Workspace(), lazyops.Net()
        workspace["x"] = np.ones(int(sys.argv[2]), np.float32)
        net.probe.Reverse(net.Relu("x", "y"), "y")
        created = workspace.create_net(net)
"""


@pytest.mark.parametrize("size", [4, 100_000])
def test_ctrl_c_stops_a_long_run(probe_library, size):
    program = """
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            created.run(10**15)
        except KeyboardInterrupt:
            created.run()
            print(workspace["y"].sum())
    """
    assert float(run_python(PROLOGUE + program, probe_library, size)) == size


@pytest.mark.parametrize("size", [4, 100_000])
def test_a_child_forked_in_mid_run_goes_on_and_the_parent_can_exit(probe_library, size):
    program = """
        threading.Thread(target=created.run, args=(10**15, time.time), daemon=True).start()
        while "y" not in workspace:
            time.sleep(0.001)
        for _ in range(10):
            if not os.fork():
                created.run()
                os._exit(int(workspace["y"].sum() != int(sys.argv[2])))
            print(os.wait()[1])
    """
    assert run_python(PROLOGUE + program, probe_library, size).split() == ["0"] * 10
