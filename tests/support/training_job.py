"""A two-node training job to kill: python training_job.py FOLDER EPOCHS

It resumes from the latest checkpoint, reports where it is, and ends by writing weights.npz.
Each save takes a line of standard input, or its end, so that the job cannot outrun its killer.
"""

import logging
import sys
from pathlib import Path

import numpy as np

from lazyops import graph, jobs, train
from lazyops.jobs import Node, Task, ops

DIGITS = Path(__file__).resolve().parents[2] / "examples" / "digits"


class Reporting(jobs.MultiNodeCheckpointManager):
    def save(self, epoch):
        sys.stdin.readline()
        print("saving", epoch, flush=True)
        return super().save(epoch)


def add_trainer(job, seed):
    """Five shuffled batches an epoch, so the cursor is part of the state."""
    digits = np.load(DIGITS / "train.npz")
    columns = jobs.Struct(("data", digits["data"]), ("label", digits["label"]))
    with job.setup_group, Task():
        record = jobs.new_record(ops, columns)
        for blob, array in zip(record.field_blobs(), columns.field_blobs(), strict=True):
            ops.Python(lambda _, outputs, array=array: outputs[0].feed(array))([], [blob])
    with job.init_group, Task():
        reader = jobs.Dataset(record).random_reader(ops, batch_size=50, loop_over=True)
        reader.sort_and_shuffle(ops, seed=seed)
    model = train.Model("digits", seed=seed)

    def learn(batch):
        hidden = model.net.Relu(train.dense(model, batch.data(), "hidden", 64, 1024))
        scores = train.dense(model, hidden, "scores", 1024, 10)
        _, loss = model.net.SoftmaxWithLoss([scores, batch.label()], ["probability", "loss"])
        model.minimize(loss, train.Adam(0.01))
        ops.net(model.net)

    jobs.pipe(jobs.ReaderWithLimit(reader, 5), processor=learn)
    return model


def main(folder, epochs):
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("lazyops.jobs").setLevel(logging.INFO)
    session = jobs.LocalSession()
    with jobs.Job() as job:
        with Node("trainer"), graph.name_scope("trainer"):
            model = add_trainer(job, seed=1)
            Task(model.init_net, group=job.init_group)
        with Node("counter"):
            jobs.epoch_limiter(job, int(epochs))
    print("ready", flush=True)
    last = jobs.JobRunner(job, Reporting(folder), "latest", keep_last=2).train(session)
    weights = {blob: session.fetch(blob) for blob in model.state()}
    np.savez(Path(folder, "weights.npz"), **weights)
    print("ended", last)


if __name__ == "__main__":
    main(*sys.argv[1:])
