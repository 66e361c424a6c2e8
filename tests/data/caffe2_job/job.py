"""A two-node job in Caffe2's spelling, whose checkpoints by real Caffe2 lie beside this file.

    python job.py FOLDER          trains, and writes the checkpoints and totals.json
    python job.py FOLDER EPOCH    resumes, and prints the last epoch and the totals

Most of its blobs have no names of their own, and follow every kind of block. So it resumes only
where nets and blobs are named exactly as Caffe2 names them.
"""

import importlib.util
import json
import sys
from pathlib import Path

import numpy as np

if importlib.util.find_spec("lazyops"):
    import lazyops.caffe2

    lazyops.caffe2.install()

from caffe2.python import core, workspace
from caffe2.python.checkpoint import Job, JobRunner, MultiNodeCheckpointManager, epoch_limiter
from caffe2.python.dataio import ReaderWithLimit
from caffe2.python.dataset import Dataset
from caffe2.python.net_builder import ops
from caffe2.python.pipeline import pipe
from caffe2.python.schema import ConstRecord, List, Scalar, Struct, from_blob_list
from caffe2.python.session import LocalSession
from caffe2.python.task import Cluster, Node, Task


def constants_after_blocks():
    made = [ops.Const([1])]
    with ops.task_init():
        made.append(ops.Const([2]))
    with ops.loop(3) as loop:
        made.append(ops.Const([3]))
        with ops.If(ops.GT([loop.iter(), ops.Const(1)])) as branch:
            made.append(ops.Const([4]))
        with branch.Elif(ops.GT([loop.iter(), ops.Const(0)])) as branch:
            made.append(ops.Const([13]))
        with branch.Else():
            made.append(ops.Const([5]))
    made.append(ops.Const([6]))
    with ops.stop_guard():
        made.append(ops.Const([7]))
        ops.stop_if(ops.Const(False))
        made.append(ops.Const([8]))
    with ops.loop():
        made.append(ops.Const([9]))
        ops.stop()
    with ops.loop(1):
        pass
    with ops.If(ops.Const(True)):
        made.append(ops.Const([10]))
    made.append(ops.Const([11]))
    ops.net(core.Net("given"))
    return [*made, ops.Const([12])]


def build_node(job, number):
    schema = Struct(("id", Scalar(np.int64)), ("tags", List(Scalar(np.int64))))
    lengths = np.arange(10) % 3
    rows = [np.arange(10) * (number + 1), lengths, np.arange(lengths.sum()) + 50 * number]
    with job.init_group, Task():
        with core.NameScope(f"shard{number}"):
            source = Dataset(ConstRecord(ops, from_blob_list(schema, rows)), name="source")
            reader = source.reader(ops)
            copy = Dataset(schema)
            copy.init_empty(ops)
            writer = copy.writer(ops)
        counter = ops.CreateCounter([])
        constants = constants_after_blocks()
        total = ops.Const([100])

    def add_up(row):
        for term in (row.id(), ops.CountUp([counter]), *constants):
            ops.Add([total, term], [total])
        return row

    limited = ReaderWithLimit(reader, num_iter=3)
    pipe(limited, writer, processor=add_up)
    job.add_stop_condition(limited.data_finished())
    return [total, copy.content().tags.items()]


def main(folder, epoch=None):
    results = []
    with Cluster(), Job() as job:
        for number in range(2):
            with Node(f"trainer_{number}"):
                results += build_node(job, number)
                epoch_limiter(job, 9)
    ws = workspace.C.Workspace()
    manager = MultiNodeCheckpointManager(folder, "minidb")
    runner = JobRunner(job, manager, int(epoch) if epoch and epoch.isdigit() else epoch)
    last = runner.train(LocalSession(ws))
    totals = json.dumps([last, [ws.fetch_blob(str(blob)).tolist() for blob in results]])
    if epoch is None:
        Path(folder, "totals.json").write_text(totals + "\n")
    print(totals)


if __name__ == "__main__":
    main(*sys.argv[1:])
