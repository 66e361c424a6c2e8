"""What Caffe2's spelling of plans and jobs adds to ours."""

import numpy as np
import pytest

from lazyops.caffe2.python import (
    checkpoint,
    core,
    dataio,
    dataset,
    queue_util,
    schema,
    workspace,
)
from lazyops.caffe2.python.net_builder import NetBuilder, ops
from lazyops.caffe2.python.pipeline import pipe
from lazyops.caffe2.python.record_queue import RecordQueue
from lazyops.caffe2.python.session import LocalSession
from lazyops.caffe2.python.task import Node, Task, TaskGroup
from lazyops.errors import OpError


@pytest.fixture(autouse=True)
def scratch_workspace():
    with workspace.WorkspaceGuard("scratch"):
        workspace.ResetWorkspace()
        yield


def numbers(net, count):
    return dataset.Dataset(schema.ConstRecord(net, schema.Struct(("n", np.arange(count)))))


def test_each_save_leaves_its_timer_and_its_time(tmp_path):
    with checkpoint.Job() as job, Node("timed"):
        with job.init_group, Task():
            reader = dataio.ReaderWithLimit(numbers(ops, 10).reader(ops), num_iter=3)
        pipe(reader, processor=lambda row: None)
        job.add_stop_condition(reader.data_finished())
    manager = checkpoint.MultiNodeCheckpointManager(str(tmp_path), "minidb")
    assert checkpoint.JobRunner(job, manager).train(LocalSession()) == 4
    times = [workspace.FetchBlob(name) for name in workspace.Blobs() if "TimerGetAndEnd" in name]
    assert len(times) == 5 and min(times) > 0 and len(workspace.Blobs()) == 16
    assert not manager.init(["timed"]).tasks()
    assert manager.get_ckpt_db_name("timed", 3) == f"{tmp_path}/timed.3"


def test_steps_and_plans_survive_a_message():
    workspace.FeedBlob("x", np.float32(1))
    doubling, report = core.Net("doubling"), core.Net("report")
    doubling.Scale("x", "x", scale=2.0, an_attribute_to_ignore=1)
    report.Copy("x", "reported")
    inner = core.ExecutionStep("inner", doubling)
    inner.SetIter(3)
    outer = core.execution_step("outer", [inner], num_iter=2, report_net=report, report_interval=9)
    plan = core.Plan.create_from_proto(core.Plan(outer).Proto())
    assert [step.Name() for step in plan.Steps()[0].Substeps()][:1] == ["inner"]
    assert workspace.RunPlan(plan.Proto().SerializeToString())
    assert workspace.FetchBlob("reported") == 64
    assert workspace.RunPlanInBackground(inner).is_succeeded() and workspace.FetchBlob("x") == 512
    workspace.ResetWorkspace()
    with pytest.raises(OpError, match="'x' has no value"):
        workspace.RunPlanInBackground(inner).is_succeeded()


def test_a_builder_makes_caffe2_nets_and_goes_on_in_one_that_it_is_given():
    with NetBuilder("builder_test") as builder:
        with ops.loop(2):
            assert isinstance(ops.net(), core.Net) and NetBuilder.current() is not builder
        given = ops.net(core.Net("given"))
        blob = ops.Const(5)
    assert blob == "builder_test/given/GivenTensorInt64Fill:0" and len(given.Proto().op) == 1
    workspace.RunPlan(core.to_execution_step(builder))
    assert workspace.FetchBlob(blob) == 5


def test_a_pipe_without_threads_is_a_reader():
    init = core.Net("init")
    sink = dataset.Dataset(schema.Struct(("n", np.int64)))
    sink.init_empty(init)

    def square(row):
        net = core.Net("square")
        return [net], schema.Struct(("n", net.Mul([row.n(), row.n()])))

    with TaskGroup() as group:
        squares = pipe(numbers(init, 9), processor=square, num_threads=0)
        pipe(dataio.ReaderWithLimit(squares, 4), sink, num_runtime_threads=2)
    session = LocalSession()
    session.run(init)
    session.run(group)
    assert sorted(schema.FetchRecord(sink.content()).n()) == [0, 1, 4, 9]


def test_queues_in_a_plan_that_is_built_by_hand():
    init, take, add = core.Net("init"), core.Net("take"), core.Net("add")
    source = numbers(init, 20)
    reader, total = source.reader(init), init.Const([0])
    workspace.RunNetOnce(init)
    queue = RecordQueue(source.content(), num_threads=3)
    _, filling, _, _ = queue.build(reader)
    (row,), closed = queue_util.dequeue(take, queue.blobs_queue, 1)
    add.Add([total, row], [total])
    steps = [
        queue_util.close_queue(filling, queue.blobs_queue),
        core.execution_step("consumer", [take, add], should_stop_blob=closed),
    ]
    workspace.RunPlan(core.execution_step("both", steps, concurrent_substeps=True))
    assert workspace.FetchBlob(total) == 190


def test_schema_spellings():
    record = schema.Tuple(np.int32, schema.ListWithEvicted(str))
    names = ["field_0", "field_1:lengths", "field_1:values", "field_1:_evicted_values"]
    assert record.clone().field_names() == names
    rebuilt = schema.from_column_list(names[:3], record.field_types()[:3])
    assert rebuilt == schema.Tuple(np.int32, schema.List(str))
    assert schema.is_schema_subset(rebuilt, record) and not schema.equal_schemas(rebuilt, record)
    with pytest.raises(TypeError, match="not every column has a type"):
        schema.InitEmptyRecord(core.Net("init"), schema.RawTuple(2), enforce_types=True)
