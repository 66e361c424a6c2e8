"""Wrote job.pickle under lazyops 0.1.0. Do not write it again with a later version."""

import pickle
from pathlib import Path

import numpy as np

from lazyops import jobs
from lazyops.caffe2.python import core, dataio, db_file_reader
from lazyops.jobs import ops

rows = jobs.Struct(("n", np.arange(4)), ("tags", jobs.List(np.int64([7, 8]), [2, 0, 0, 0])))
with jobs.Job() as job:
    with job.setup_group, jobs.Task():
        source = jobs.Dataset(jobs.const_record(ops, rows))
    with job.init_group, jobs.Task():
        total = ops.Const([0], "total")

    def add(row):
        ops.Add([total, row.n()], [total])

    queue = jobs.pipe(jobs.ReaderWithLimit(source, 3))
    jobs.pipe(queue, processor=add)
    jobs.epoch_limiter(job, 2)

net = core.Net("with_record")
net.set_input_record(rows.clone_schema())
stored = {
    "job": job,
    "rows": rows,
    "net": net,
    "source": source,
    "manager": jobs.MultiNodeCheckpointManager("."),
    "readers": [
        jobs.Reader(rows.clone_schema()),
        dataio.CountUntil(2),
        db_file_reader.DBFileReader("rows", field_names=["n"]),
    ],
}
Path(__file__).with_name("job.pickle").write_bytes(pickle.dumps(stored))
