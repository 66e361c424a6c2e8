import signal
import subprocess
import sys
import threading

import pytest

import lazyops
from lazyops.errors import OpError
from lazyops.formats.messages import PlanDef
from lazyops.graph.python_op import python_operator
from lazyops.runtime.plan import Plan, Step


def calling(function):
    net = lazyops.Net("calling")
    python_operator(net, lambda *_: function())([], [])
    return net


def adding(blob):
    net = lazyops.Net("adding")
    net.Add([blob, "one"], [blob])
    return net


def reaching(blob, limit):
    net = lazyops.Net("reaching")
    net.GE([blob, net.const(limit)], ["stop"])
    return net


@pytest.fixture(params=["objects", "message"])
def run(request):
    def run(*steps):
        workspace, plan = lazyops.Workspace(), Plan(steps)
        workspace.update(a=0, b=0, one=1)
        is_direct = request.param == "objects"
        workspace.run(plan if is_direct else PlanDef.FromString(plan.Proto().SerializeToString()))
        return workspace

    return run


def test_nested_and_repeated_steps(run):
    inner = Step(adding("b"), num_iter=4)
    result = run(Step([adding("a"), inner], num_iter=3), Step(adding("a"), num_iter=0))
    assert (result["a"], result["b"]) == (3, 12)


@pytest.mark.parametrize(("only_once", "expected"), [(False, (5, 4)), (True, (1, 1))])
def test_the_stop_blob_is_checked_after_every_part(run, only_once, expected):
    parts = [adding("a"), reaching("a", 5), adding("b")]
    result = run(Step(parts, should_stop_blob="stop", only_once=only_once))
    assert (result["a"], result["b"]) == expected


def test_parts_and_instances_run_at_once(run):
    meeting = threading.Barrier(6, timeout=60)
    parts = [Step([calling(meeting.wait), Step(adding(blob), num_iter=1000)]) for blob in "ab"]
    result = run(Step(parts, num_concurrent_instances=3, num_iter=2))
    assert (result["a"], result["b"]) == (6000, 6000)


def test_one_branch_can_stop_another(run):
    endless = Step(adding("a"), should_stop_blob="stop")
    stopping = Step(reaching("a", 100), should_stop_blob="stop")
    assert run(Step([endless, stopping], concurrent_substeps=True))["a"] >= 100


def test_a_child_workspace_keeps_what_only_it_makes(run):
    inner, later = lazyops.Net("inner"), lazyops.Net("later")
    inner.Copy(inner.const(7, "own"), "shared")
    later.Add(["shared", "one"], ["shared"])
    result = run(Step([Step(inner, create_workspace=True), later]))
    assert result["shared"] == 8 and "own" not in result


def test_a_report_runs_meanwhile_and_at_the_end(run):
    reported = threading.Semaphore(0)
    report = Step([adding("b"), calling(reported.release)], run_every_ms=1)
    waiting = Step(calling(lambda: reported.acquire(timeout=60)), num_iter=3)
    assert run(Step([waiting, report]))["b"] >= 3
    assert run(Step([adding("a"), Step(adding("b"), run_every_ms=10**7)]))["b"] == 1


def stuck_branches():
    empty, full, asleep = lazyops.Net("empty"), lazyops.Net("full"), lazyops.Net("asleep")
    empty.DequeueBlobs(empty.CreateBlobsQueue([]))
    queue = full.CreateBlobsQueue([])
    for _ in range(2):
        full.EnqueueBlobs([queue, "one"], [])
    asleep.Sleep([], [], seconds=1e9)
    busy = [Step(adding("a"), num_iter=10**15), Step([adding("b"), adding("b")], num_iter=10**15)]
    return [empty, Step([full, asleep], concurrent_substeps=True), *busy]


@pytest.mark.parametrize("position", [0, 4])
def test_a_failure_stops_every_branch_and_surfaces_as_it_is(run, position):
    def fail():
        threading.Event().wait(0.1)
        raise ZeroDivisionError("the cause")

    branches, threads = stuck_branches(), set(threading.enumerate())
    branches.insert(position, calling(fail))
    never = Step(calling(lambda: pytest.fail("a later step ran")))
    with pytest.raises(ZeroDivisionError, match="the cause"):
        run(Step(branches, concurrent_substeps=True), never)
    assert set(threading.enumerate()) <= threads


INTERRUPTED = """
import runpy, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)
globals().update(runpy.run_path(sys.argv[1]))
workspace = lazyops.Workspace()
workspace.update(a=0, b=0, one=1)
branches = stuck_branches()
branches.insert(0, branches.pop(int(sys.argv[2])))
branches.append(calling(lambda: (print("running", flush=True), time.sleep(1000))))
try:
    workspace.run(Step(branches, concurrent_substeps=True))
except KeyboardInterrupt:
    while threading.active_count() > 2:
        time.sleep(0.01)
    print("interrupted", threading.active_count())
"""


@pytest.mark.parametrize("on_main_thread", [0, 2])
def test_ctrl_c_stops_a_plan_and_leaves_only_python_code_running(on_main_thread):
    command = [sys.executable, "-c", INTERRUPTED, __file__, str(on_main_thread)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[0] == "interrupted 2\n"
            assert process.returncode == 0
        finally:
            process.kill()


def test_an_unknown_operator_is_found_before_the_step_starts(run):
    unknown = lazyops.Net()
    unknown.NoSuchOperator([], [])
    with pytest.raises(lazyops.UnknownOpError):
        run(Step([calling(lambda: pytest.fail("it started")), unknown]))


def test_mistakes_are_named(run):
    with pytest.raises(OpError, match="'absent', which is neither"):
        run(Step(adding("a"), should_stop_blob="absent"))
    with pytest.raises(OpError, match="'a', which must be one bool"):
        run(Step(adding("a"), should_stop_blob="a"))
    with pytest.raises(ValueError, match="both num_iter and"):
        Step(num_iter=1, should_stop_blob="stop")
    with pytest.raises(ValueError, match="num_iter must be at least 0"):
        Step(num_iter=-1)
    with pytest.raises(ValueError, match="'net', which the plan lacks"):
        lazyops.Workspace().run(PlanDef(execution_step=[{"network": ["net"]}]))
    with pytest.raises(TypeError, match="got str"):
        lazyops.Workspace().run("plan")
