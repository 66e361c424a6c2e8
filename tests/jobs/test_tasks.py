import threading

import numpy as np
import pytest

import lazyops
from lazyops import jobs
from lazyops.jobs import LocalSession, Node, Task, TaskGroup, WorkspaceType, final_output, ops


def evaluate(build, **options):
    with Task(**options) as task:
        output = final_output(build())
    LocalSession().run(task)
    return output.fetch()


def increase(blob, amount=1):
    ops.Add([blob, ops.Const(amount)], [blob])


@pytest.mark.parametrize("count", [0, 1, 5])
@pytest.mark.parametrize("kind", [int, np.int32, np.int64])
def test_counted_loops(count, kind):
    def build():
        rounds, total = ops.Const(0), ops.Const(0)
        iters = count if kind is int else ops.Const(kind(count))
        with ops.loop(iters):
            increase(rounds)
        with ops.loop(iters) as outer, ops.loop(outer.iter()) as inner:
            ops.Add([total, inner.iter()], [total])
        return [rounds, total]

    assert evaluate(build) == [count, sum(j for i in range(count) for j in range(i))]


@pytest.mark.parametrize("count", [None, 100])
def test_stop_if_skips_the_rest_and_the_loop_can_run_again(count):
    def build():
        before, after = ops.Const(0), ops.Const(0)
        with ops.loop(2):
            step = ops.Const(0)
            with ops.loop(count):
                with ops.If(ops.Const(True)):
                    increase(before)
                increase(step)
                ops.stop_if(ops.GE([step, ops.Const(3)]))
                increase(after)
        return [before, after]

    assert evaluate(build) == [6, 4]


def test_one_branch_runs_even_if_it_changes_the_condition():
    def build():
        digits = ops.Const(0)
        with ops.loop(4) as loop:
            ops.Mul([digits, ops.Const(10)], [digits])
            is_first = ops.LT([loop.iter(), ops.Const(1)])
            is_early = ops.LT([loop.iter(), ops.Const(3)])
            with ops.If(is_first) as branch:
                ops.Const(False, is_first)
                increase(digits, 1)
            with branch.Elif(is_early):
                increase(digits, 2)
                ops.stop()
                increase(digits, 5)
            with ops.Else():
                increase(digits, 3)
        return digits

    assert evaluate(build) == 1223


def test_stop_guard():
    def build():
        guards = []
        for stops in (True, False):
            with ops.stop_guard() as guard:
                ops.stop_if(ops.Const(stops))
            guards.append(guard.has_stopped())
        return guards

    assert evaluate(build) == [True, False]


def test_blocks_with_private_blobs():
    with Task() as task:
        x = ops.Const(0, "x")
        with ops.WhileNet():
            with ops.Condition():
                ops.LT([x, ops.Const(5, "limit")])
            with ops.IfNet(ops.LT([x, ops.Const(2)])):
                ops.Add([x, ops.Const(1, "small")], [x])
            with ops.Else():
                increase(x, 10)
    session = LocalSession()
    session.run(task)
    assert session.fetch(x) == 12 and not {"limit", "small"} & set(session.workspace)


def test_mistakes_in_building_are_named():
    with pytest.raises(RuntimeError, match="inside `with Task"):
        ops.Const(1)
    with Task():
        with pytest.raises(ValueError, match="never end"), ops.loop():
            ops.Const(1)
        with pytest.raises(ValueError, match="right after"):
            ops.Else()
        with pytest.raises(ValueError, match="-1 times"):
            ops.loop(-1)
        with pytest.raises(RuntimeError, match="no session has run"):
            final_output("x").fetch()
    with pytest.raises(TypeError, match="nets and steps"):
        LocalSession().run("net")
    with TaskGroup() as group:
        LocalSession.compile(group)
        with pytest.raises(RuntimeError, match="no longer change"):
            Task()


def test_a_net_that_is_given_to_ops_is_not_changed():
    net = lazyops.Net()
    net.Add(["x", "x"], ["x"])

    def build():
        x = ops.Const(1, "x")
        with ops.loop(2):
            ops.net(net)
            increase(x)
        return x

    assert evaluate(build) == 7 and len(net.Proto().op) == 1


def test_init_and_exit_blocks_run_around_the_instances():
    events, meeting = [], threading.Barrier(3, timeout=60)

    def note(event):
        ops.Python(lambda *_: events.append(event))([], [])

    with TaskGroup() as group, Task(num_instances=3):
        for block in ("task_instance_exit", "task_exit", "local_exit", "task_init", "local_init"):
            with getattr(ops, block)():
                note(block)
        with ops.task_init():
            total = ops.Const(0)
        with ops.task_instance_init():
            own = ops.Const(0)
        with ops.loop(100):
            increase(own)
        ops.Python(lambda *_: meeting.wait())([], [])
        ops.Add([total, own], [total])
        output = final_output(total)
    LocalSession().run(group)
    assert output.fetch() == 300
    exits = [*["task_instance_exit"] * 3, "task_exit", "local_exit"]
    assert events == ["local_init", "task_init", *exits]


@pytest.mark.parametrize("reporter", ["task_reporter", "local_reporter"])
def test_a_reporter_runs_beside_the_task_and_after_it(reporter):
    seen, reported = [], threading.Event()

    def report(inputs, outputs):
        seen.append(inputs[0].data.item())
        if seen[-1] == 1:
            reported.set()

    session = LocalSession()
    session.feed("x", 0)
    with Task() as task:
        with getattr(ops, reporter)(interval_ms=1):
            ops.Python(report)(["x"], [])
        increase("x")
        ops.Python(lambda *_: reported.wait(60))([], [])
        increase("x")
    session.run(task)
    assert 1 in seen and seen[-1] == 2


@pytest.mark.parametrize("kind", [None, WorkspaceType.PRIVATE, WorkspaceType.GLOBAL])
def test_only_outputs_outlive_a_private_group(kind):
    with TaskGroup(kind) as group, Task():
        record = jobs.Struct(("a", ops.Copy(ops.Const([1], "scratch"), "kept")))
        output = final_output(record)
    for session in (LocalSession(), LocalSession()):
        session.run(group)
        assert set(session.workspace) - {"kept"} == ({"scratch"} if kind == "global" else set())
    session.feed("kept", [5])
    assert output.fetch().a() == [5]


def test_names():
    with jobs.Cluster() as cluster, TaskGroup() as group:
        with Node("named_here"):
            with Task():
                blob = ops.Const(1)
            Task(), Task(name="other")
        Task(node="second")
    names = [task.name for task in group.tasks()]
    assert names == ["named_here/task", "named_here/task:1", "named_here/other", "second/task"]
    assert blob == "named_here/task/GivenTensorInt64Fill:0"
    assert cluster.nodes() == group.used_nodes() == ["named_here", "second"]


def test_contexts_belong_to_their_thread():
    found = []
    with Node("outer"), TaskGroup():
        thread = threading.Thread(target=lambda: found.append(Task()))
        thread.start()
        thread.join()
    assert (found[0].node, found[0].group) == ("local", None)
