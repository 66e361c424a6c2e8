"""Jobs and their checkpoints."""

from __future__ import annotations

from lazyops import jobs
from lazyops.caffe2.python._net import Net
from lazyops.graph import unique_net_name
from lazyops.jobs import Job, JobRunner, UploadTaskGroupBuilder
from lazyops.jobs.checkpoints.files import db_name
from lazyops.jobs.checkpoints.job import limit_epochs

__all__ = [
    "CheckpointManager",
    "Job",
    "JobRunner",
    "MultiNodeCheckpointManager",
    "UploadTaskGroupBuilder",
    "db_name",
    "epoch_limiter",
    "get_ckpt_filename",
]


class CheckpointManager(jobs.CheckpointManager):
    """As in Caffe2, each save and load leaves its timer and its time in two new blobs."""

    def _timer_stem(self, action: str) -> str:
        return unique_net_name(super()._timer_stem(action))


class MultiNodeCheckpointManager(jobs.MultiNodeCheckpointManager):
    _manager_type = CheckpointManager


def get_ckpt_filename(node_name: str, epoch: int) -> str:
    return db_name(epoch, node_name, "")


def epoch_limiter(job: Job, num_epochs: int) -> None:
    limit_epochs(job, num_epochs, Net("epoch_counter_init"), Net("epoch_countdown"))
