"""The folders of jobs/ build on one another, and what was pickled before they existed loads."""

import re

from support import ROOT, run_python

ROOMS = ["records", "tasks", "streams", "checkpoints", "dask"]


def test_a_folder_imports_only_from_those_before_it():
    for position, room in enumerate(ROOMS):
        sources = (path.read_text() for path in (ROOT / "lazyops/jobs" / room).glob("*.py"))
        used = {name for text in sources for name in re.findall(r"lazyops\.jobs\.(\w+)", text)}
        assert room in used
        assert used <= {"errors", *ROOMS[: position + 1]}, room


def test_a_job_pickled_by_the_first_release_loads_and_runs(tmp_path):
    program = """
        import pickle, sys
        stored = pickle.load(open(sys.argv[1], "rb"))

        from lazyops import jobs
        from lazyops.caffe2.python import dataio, db_file_reader

        session = jobs.LocalSession()
        assert jobs.JobRunner(stored["job"], stored["manager"]).train(session) == 2
        assert session.fetch("total") == 2 * (0 + 1 + 2)
        assert stored["rows"].tags.lengths().tolist() == [2, 0, 0, 0]
        assert stored["net"].input_record().field_names() == stored["source"].field_names()
        plain, limited, from_file = stored["readers"]
        assert type(plain) is jobs.Reader
        assert type(limited.reader) is dataio.CounterReader
        assert type(from_file) is db_file_reader.DBFileReader
    """
    run_python(program, ROOT / "tests/data/pickled_job/job.pickle", cwd=tmp_path)


def test_the_former_names_import_nothing_until_a_pickle_asks():
    program = """
        import inspect, sys, lazyops.jobs
        inspect.stack()  # Asks every module for its file.
        print([name for name in sys.modules if name.startswith("lazyops.caffe2")])
    """
    assert run_python(program).strip() == "[]"
