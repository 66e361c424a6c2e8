import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lazyops
from lazyops import jobs
from lazyops.caffe2.python._stored import CachedReader, FileReader
from lazyops.caffe2.python.dataio import (
    CompositeReader,
    CounterReader,
    ReaderWithDelay,
    ReaderWithTimeLimit,
)
from lazyops.errors import OpError
from lazyops.jobs import Dataset, List, Map, Queue, Scalar, Struct, TaskGroup, ops, pipe
from lazyops.jobs.records.values import from_blob_list, from_columns

NESTED = Struct(
    ("id", np.int64),
    ("point", Scalar((np.float32, 2))),
    ("tags", Map(str, List(np.int32))),
)


class Bench:
    """A session with a source dataset, and empty ones on request."""

    def __init__(self, arrays):
        self.session, self.net = jobs.LocalSession(), lazyops.Net()
        record = jobs.new_record(self.net, arrays)
        jobs.feed_record(record, arrays, self.session.workspace)
        self.source = Dataset(record)

    def sink(self, schema=None):
        sink = Dataset(schema or self.source.content())
        sink.init_empty(self.net)
        return sink

    def run(self, group, sink=None):
        self.session.run(self.net)
        self.session.run(group)
        return sink and jobs.fetch_record(sink.content(), self.session.workspace)


def numbers(count):
    return Bench(Struct(("n", np.arange(count))))


def columns_of(rows):
    pairs = [pair for row in rows for pair in row]
    columns = [range(len(rows)), [[i, -i] for i in range(len(rows))], [len(row) for row in rows]]
    columns += [[key for key, _ in pairs], [len(items) for _, items in pairs]]
    return from_blob_list(NESTED, [*columns, [item for _, items in pairs for item in items]])


ROWS = st.lists(st.lists(st.tuples(st.text("aé", max_size=3), st.lists(st.integers(0, 9)))))


@given(ROWS, st.integers(1, 4), st.integers(1, 3))
def test_nested_records_pass_through_a_queue_unchanged(rows, batch_size, joined):
    arrays = columns_of(rows)
    bench = Bench(arrays)
    sink = bench.sink()
    with TaskGroup() as group:
        queue = Queue(2, num_dequeue_records=joined)
        pipe(pipe(bench.source.reader(batch_size=batch_size), queue), sink)
    for got, expected in zip(
        bench.run(group, sink).field_blobs(), arrays.field_blobs(), strict=True
    ):
        assert got.tolist() == expected.tolist()


@given(ROWS, st.data())
def test_random_reads_and_trimming_of_nested_records(rows, data):
    order = data.draw(st.permutations(range(len(rows))))
    bench = Bench(columns_of(rows))
    sink = bench.sink()
    with TaskGroup() as group:
        pipe(bench.source.random_reader(bench.net, order, batch_size=2), sink)
    bench.run(group)
    trim = lazyops.Net()
    sink.trim(trim, 3)
    bench.session.run(trim)
    got = jobs.fetch_record(sink.content(), bench.session.workspace)
    order = order[: len(order) // 3 * 3]
    assert got.id().tolist() == order
    expected = columns_of([rows[index] for index in order]).tags.field_blobs()
    assert [part.tolist() for part in got.tags.field_blobs()] == [e.tolist() for e in expected]


def test_many_threads_lose_and_repeat_nothing():
    bench = numbers(2000)
    sink = bench.sink(Struct(("n", np.int64), ("twice", np.int64)))

    def double(row):
        return row + Struct(("twice", ops.Add([row.n(), row.n()])))

    with TaskGroup() as group:
        pipe(pipe(bench.source, processor=double, num_threads=4, capacity=3), sink, num_threads=3)
    got = bench.run(group, sink)
    assert sorted(got.n()) == list(range(2000)) and (got.twice() == 2 * got.n()).all()


def test_a_queue_stays_open_until_its_last_writer_is_done():
    bench = numbers(3)
    sink = bench.sink()
    with TaskGroup() as group:
        queue = Queue(1)
        pipe(bench.source, queue)
        pipe(ReaderWithDelay(bench.source, 0.02), queue)
        pipe(queue, sink)
    for _ in range(2):
        assert sorted(bench.run(group, sink).n()) == [0, 0, 1, 1, 2, 2]


def test_an_endless_writer_ends_with_its_reader():
    bench, seen = numbers(0), []

    def note(row):
        ops.Python(lambda inputs, _: seen.append(inputs[0].data.item()))([row.iter()], [])

    with TaskGroup() as group:
        pipe(jobs.ReaderWithLimit(pipe(CounterReader(), capacity=2), 5), processor=note)
    bench.run(group)
    assert seen == [0, 1, 2, 3, 4]


def test_records_that_nobody_reads_do_not_block():
    bench = numbers(500)
    with TaskGroup() as group:
        total = bench.net.const([0], "total")
        pipe(bench.source, processor=lambda row: ops.Add([total, row.n()], [total]))
    bench.run(group)
    assert bench.session.fetch(total) == sum(range(500))


def test_a_queue_between_two_groups_is_refused():
    bench = numbers(500)
    with TaskGroup() as writing:
        queue = pipe(bench.source)
    with TaskGroup() as reading:
        pipe(queue, bench.sink())
    for group, side in (writing, "reader"), (reading, "writer"):
        with pytest.raises(ValueError, match=f"its {side} is in another group"):
            bench.run(group)


def test_a_failure_frees_the_tasks_that_wait_on_queues():
    bench = numbers(500)

    def fail(row):
        ops.Add([row.n(), ops.Const([1.5])])
        return row

    with TaskGroup() as group:
        pipe(pipe(pipe(bench.source, capacity=1), processor=fail), bench.sink(), num_threads=2)
    with pytest.raises(OpError, match="Add"):
        bench.run(group)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("limit", [0, 4, 10, 11, None])
def test_reader_with_limit(limit, threads):
    bench = numbers(10)
    sink, reader = bench.sink(), jobs.ReaderWithLimit(bench.source, limit)
    with TaskGroup(jobs.WorkspaceType.GLOBAL) as group:
        pipe(reader, sink, threads)
    assert sorted(bench.run(group, sink).n()) == list(range(10))[:limit]
    assert bench.session.fetch(reader.data_finished()) == (limit is None or limit > 10)


def test_an_inner_limit_reads_no_row_too_many():
    bench = numbers(10)
    sink = bench.sink()
    reader = jobs.ReaderWithLimit(jobs.ReaderWithLimit(bench.source.reader(bench.net), 2), 5)
    with TaskGroup() as group:
        pipe(reader, sink)
    bench.run(group)
    bench.session.run(group)
    assert bench.session.fetch(sink.content().n()).tolist() == [0, 1, 2, 3]


def test_reader_with_time_limit():
    reader = ReaderWithTimeLimit(CounterReader(), 0.05)
    with TaskGroup(jobs.WorkspaceType.GLOBAL) as group:
        pipe(reader, processor=lambda row: None)
    session = jobs.LocalSession()
    session.run(group)
    assert not session.fetch(reader.data_finished())


def test_a_processor_can_stop_its_pipe():
    bench = numbers(10)
    sink = bench.sink()

    def below_four(row):
        ops.stop_if(ops.GE([row.n(), ops.Const([4])]))
        return row

    with TaskGroup() as group:
        pipe(bench.source, sink, processor=below_four)
    assert bench.run(group, sink).n().tolist() == [0, 1, 2, 3]


def test_composite_reader_ends_with_its_shortest_part():
    bench = numbers(7)
    halves = bench.source.reader(batch_size=2, enforce_batch_size=True)
    short = jobs.ReaderWithLimit(bench.source.reader(batch_size=2), 5)
    reader = CompositeReader(["a", "b"], [halves, short])
    sink = bench.sink(reader.schema())
    with TaskGroup() as group:
        pipe(reader, sink)
    got = bench.run(group, sink)
    assert got.a.n().tolist() == got.b.n().tolist() == [0, 1, 2, 3, 4, 5]


def test_a_cached_reader_and_its_file(tmp_path):
    arrays = columns_of([[("a", [1, 2])], [], [("b", []), ("c", [3])]])
    bench = Bench(arrays)
    cached = CachedReader(bench.source, tmp_path / "rows", batch_size=2)
    bench.session.run(cached.build_cache_step())
    looping = jobs.ReaderWithLimit(FileReader(tmp_path / "rows", loop_over=True), 2)
    for reader, repeats in (cached, 1), (looping, 2):
        sink = bench.sink(reader.schema())
        with TaskGroup() as group:
            pipe(reader, sink)
        got = bench.run(group, sink)
        assert got["tags:values:values:values"]().tolist() == [1, 2, 3] * repeats


def test_mistakes_in_pipes_are_named():
    bench = numbers(1)
    with pytest.raises(RuntimeError, match="no current TaskGroup"):
        pipe(bench.source)
    with TaskGroup():
        with pytest.raises(TypeError, match="expected a reader"):
            pipe([1, 2])
        with pytest.raises(ValueError, match="returns no record"):
            pipe(bench.source, bench.sink(), processor=lambda row: None)
        with pytest.raises(ValueError, match=r"columns \['id', .* got 1 blobs"):
            pipe(bench.source, bench.sink(NESTED))
        with pytest.raises(ValueError, match="no blobs"):
            pipe(Dataset(NESTED))
        with pytest.raises(ValueError, match="pipe into it first"):
            pipe(Queue(1))


def test_fields():
    names = NESTED.field_names()
    assert names[1:4] == ["point", "tags:lengths", "tags:values:keys"]
    assert from_columns(dict(zip(names, NESTED.all_scalars(), strict=True))) == NESTED
    assert pickle.loads(pickle.dumps(NESTED)) == NESTED != NESTED["id", "point"]
    assert NESTED.tags.values is NESTED["tags:values:values"]
    assert names[NESTED.tags.values.slice()] == names[4:]
    assert (NESTED - Struct(("tags", Scalar())) + Struct(("a:b", str))).field_names()[2:] == ["a:b"]
    with pytest.raises(ValueError, match="twice"):
        Struct(("a", int), ("a", int))
    with pytest.raises(ValueError, match=r"rows of shape \(2,\)"):
        NESTED.clone().point.set_value([[1, 2, 3]])
    with pytest.raises(AttributeError, match="no field 'absent' among"):
        _ = NESTED.absent
