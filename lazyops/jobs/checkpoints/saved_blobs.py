"""Which blobs belong in a job's checkpoints, as its nets tell.

A `place` is a node, or None for a workspace that holds all the nodes.
"""

from __future__ import annotations

from collections.abc import Iterable

from lazyops.jobs.checkpoints.job import Job
from lazyops.jobs.streams.queues import queues_made_by
from lazyops.jobs.tasks.task import TaskGroup
from lazyops.runtime.plan import blobs_written_here, nets_in


def transient_blobs(job: Job, place: str | None) -> set[str]:
    """Those that every start makes again, and the queues that a GLOBAL group leaves behind."""
    blobs = _made_by(job.setup_group, place) - _made_by(job.init_group, place)
    for group in job.init_group, job.epoch_group:
        blobs.update(queue._blob for queue in queues_made_by(group._step_for(place)))
    return blobs


def first_lacking(job: Job, place: str | None, saved: Iterable[str]) -> str | None:
    """A blob that an epoch expects from `init_group`, and that is not among those saved."""
    lacking = _made_by(job.init_group, place) - _made_by(job.setup_group, place)
    lacking -= {*saved, *transient_blobs(job, place)}
    for net in nets_in(job.epoch_group._step_for(place)):
        for op_def in net.Proto().op:
            if needed := lacking.intersection(op_def.input):
                return min(needed)
            lacking.difference_update(op_def.output)
    return None


def _made_by(group: TaskGroup, place: str | None) -> set[str]:
    return set(blobs_written_here(group._step_for(place)))
