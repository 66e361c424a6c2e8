"""Jobs that are killed, or run out of disk. KILLS=50 in the environment kills more often."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from support import ROOT, run_python

PROGRAM = ROOT / "tests" / "support" / "training_job.py"
CAFFE2_JOB = ROOT / "tests" / "data" / "caffe2_job"
KILLS = int(os.environ.get("KILLS", "8"))
EPOCHS = 4 * KILLS + 8


def start(folder, stdin):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, PROGRAM, folder, str(EPOCHS)]
    return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE, text=True)


def finish(folder):
    with start(folder, subprocess.DEVNULL) as process:
        lines = process.stdout.read().splitlines()
    assert process.returncode == 0 and lines[-1] == f"ended {EPOCHS}"
    with np.load(folder / "weights.npz") as weights:
        return {name: weights[name].tobytes() for name in weights}, lines


def kill_once(folder, rng):
    """Kill a random time after a random line of output. Returns all the lines."""
    with start(folder, subprocess.PIPE) as process:
        print("\n" * 3, file=process.stdin, flush=True)
        lines = [process.stdout.readline() for _ in range(rng.randint(1, 6))]
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        lines += process.stdout.readlines()
    assert process.returncode == -signal.SIGKILL
    return [line.split() for line in lines]


def test_a_job_that_is_killed_again_and_again_ends_as_an_unbroken_one(tmp_path):
    expected, _ = finish(tmp_path / "unbroken")
    folder, rng, saved, kills_in_saves = tmp_path / "broken", random.Random(0), 0, 0
    for _ in range(KILLS):
        lines = kill_once(folder, rng)
        kills_in_saves += lines[-1][0] == "saving"
        for words in lines:
            if words[0] == "resuming":
                assert int(words[-1]) >= saved
            elif words[0] == "saved":
                saved = int(words[2])
    weights, lines = finish(folder)
    print(f"{kills_in_saves} of {KILLS} kills fell inside a save; then: {lines[1]}")
    assert saved > 0 and lines[1].startswith("resuming")
    assert len(weights) > 8 and weights == expected

    # A kill after the last save must not cost one epoch more.
    weights, lines = finish(folder)
    assert weights == expected and lines[1:] == [f"resuming from epoch {EPOCHS}", lines[-1]]
    kept = {f"{node}.{EPOCHS - back}" for node in ("trainer", "counter") for back in (0, 1)}
    assert {file.name for file in folder.glob("[!.]*")} == {*kept, "weights.npz"}


FILLS_THE_DISK = """
    import logging, resource, sys
    import numpy as np
    from lazyops import jobs
    from lazyops.jobs import ops

    folder, limit = sys.argv[1], int(sys.argv[2])
    if limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    with jobs.Job() as job:
        with job.init_group, jobs.Task():
            log = ops.Const(np.zeros(0), "log")
        with jobs.Task():
            ops.Append([log, ops.Const(np.ones(1000))], [log])
        jobs.epoch_limiter(job, 6)
    session = jobs.LocalSession()
    manager = jobs.CheckpointManager(folder, "node")
    logging.basicConfig(level=logging.INFO, stream=sys.stdout)
    last = jobs.JobRunner(job, manager, "latest", keep_last=2).train(session)
    print(last, session.fetch(log).sum())
"""


def test_a_full_disk_leaves_the_earlier_checkpoints_whole(tmp_path):
    output = run_python(FILLS_THE_DISK, tmp_path, 14_000)
    failures = [line for line in output.splitlines() if "could not save" in line]
    assert len(failures) == 3 and all("File too large" in line for line in failures)
    assert output.endswith("6 6000.0\n")
    assert sorted(os.listdir(tmp_path)) == ["node.2", "node.3"]

    output = run_python(FILLS_THE_DISK, tmp_path, 0)
    assert "resuming from epoch 3" in output and output.endswith("6 6000.0\n")


def resume_caffe2_job(folder, epoch):
    command = [sys.executable, CAFFE2_JOB / "job.py", folder, epoch]
    return subprocess.run(command, capture_output=True, text=True, check=True)


@pytest.mark.parametrize("epoch", range(5))
def test_a_job_that_caffe2_checkpointed_resumes(tmp_path, epoch):
    shutil.copytree(CAFFE2_JOB, tmp_path, dirs_exist_ok=True)
    totals = (CAFFE2_JOB / "totals.json").read_text()
    # From a numbered epoch, at least one more runs.
    expected = totals.replace("[4, ", "[5, ", 1) if epoch == 4 else totals
    assert resume_caffe2_job(tmp_path, str(epoch)).stdout == expected


def test_a_caffe2_file_that_ends_between_two_blobs_is_passed_over(tmp_path):
    shutil.copytree(CAFFE2_JOB, tmp_path, dirs_exist_ok=True)
    content = (tmp_path / "trainer_1.4").read_bytes()
    ends = [0]
    while ends[-1] < len(content):
        ends.append(ends[-1] + 8 + int(np.frombuffer(content, "<i4", 2, ends[-1]).sum()))
    (tmp_path / "trainer_1.4").write_bytes(content[: ends[-2]])
    result = resume_caffe2_job(tmp_path, "latest")
    assert result.stdout == (CAFFE2_JOB / "totals.json").read_text()
    assert "epoch 4: on node 'trainer_1'" in result.stderr and "lacks the blob" in result.stderr
