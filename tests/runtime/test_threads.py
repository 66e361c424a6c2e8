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


def refuse():
    raise LookupError("enough")


def test_poll_ends_a_run(probe_registry, tmp_path):
    workspace = Workspace(registry=probe_registry)
    workspace["x"] = 1.0
    blocked, endless = Net(), Net()
    blocked.probe.Wait("x", "y", started=tmp_path / "started", until=tmp_path / "never")
    endless.Copy("x", "y")
    for net in (blocked, endless):
        with pytest.raises(LookupError, match="enough"):
            workspace.create_net(net).run(10**15, poll=refuse)


def test_the_operator_after_a_long_one_does_not_start(probe_registry):
    workspace, net = Workspace(registry=probe_registry), Net()
    workspace["x"] = 1.0
    net.Copy(net.probe.Sleep("x", "y"), "z")
    with pytest.raises(LookupError, match="enough"):
        workspace.create_net(net).run(poll=refuse)
    assert set(workspace) == {"x", "y"}


def test_poll_is_called_between_python_operators():
    program = """
        import sys, time, lazyops

        @lazyops.op("slow::Step(x) -> y")
        def step(x):
            print("step")
            time.sleep(0.1)
            return x

        net = lazyops.Net()
        net.slow.Step(net.const(1))
        lazyops.Workspace().create_net(net).run(3, poll=sys.exit)
    """
    assert run_python(program).split() == ["step"]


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
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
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


def test_a_thread_of_a_forked_child_is_not_taken_for_one_of_the_parent(probe_library):
    program = """
        threading.Thread(target=created.run, args=(10**15,), daemon=True).start()
        while "y" not in workspace:
            time.sleep(0.001)
        if not os.fork():
            from concurrent.futures import ThreadPoolExecutor
            print(ThreadPoolExecutor().submit(created.run).exception(), flush=True)
            os._exit(0)
        print(os.wait()[1])
    """
    assert run_python(PROLOGUE + program, probe_library, 4).split() == ["None", "0"]


def test_a_plugin_may_make_outputs_under_a_lock_of_its_own(probe_library, tmp_path):
    program = """
        large, small = lazyops.Net(), lazyops.Net()
        large.probe.Contend("x", "y", started=sys.argv[3])
        small.probe.Contend(small.const(1.0), "z", started=sys.argv[3])
        thread = threading.Thread(target=workspace.run, args=(large,))
        thread.start()
        while not os.path.exists(sys.argv[3]):
            time.sleep(0.001)
        workspace.run(small)
        thread.join()
        print(workspace["y"].sum(), workspace["z"])
    """
    arguments = probe_library, 100_000, tmp_path / "started"
    assert run_python(PROLOGUE + program, *arguments, timeout=15).split() == ["100000.0", "1.0"]
