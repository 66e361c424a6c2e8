import pickle
import shutil

import pytest

import lazyops
from support import run_python
from support.libraries import python_op, write_module, write_plugin

PROGRAM = """
import multiprocessing, pickle, sys
import lazyops

def mapped(path):
    return path in open("/proc/self/maps").read()

def use_snapshot(snapshot, used, unused):
    snapshot.restore()
    return mapped(used), int(lazyops.ops.a.A()), mapped(used), mapped(unused)

def use_net(net, used, unused):
    before, workspace = mapped(used), lazyops.Workspace()
    workspace.run(net)
    return before, int(workspace["y"]), mapped(used), mapped(unused)

def use_operator(operator, used, unused):
    return mapped(used), int(operator()), mapped(used), mapped(unused)

if __name__ == "__main__":
    method, first, second, third, pickled = sys.argv[1:]
    with multiprocessing.get_context(method).Pool(1) as pool:
        pool.apply(int)  # The worker, and any fork server, are older than the requests.
        lazyops.register(first), lazyops.register(second)
        net = lazyops.Net()
        net.B([], "y")
        operator = pickle.loads(bytes.fromhex(pickled))
        assert pool.apply(use_net, (net, second, first)) == (False, 2, True, False)
        snapshot = lazyops.snapshot()
        assert pool.apply(use_snapshot, (snapshot, first, third)) == (False, 1, True, False)
        assert pool.apply(use_operator, (operator, third, "unused.so")) == (False, 3, True, False)
    assert not any(map(mapped, (first, second, third)))
"""


def paths_in(snapshot):
    return [request.path for request in snapshot.requests]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_worker_loads_only_what_it_uses_and_the_parent_nothing(method, tmp_path, registry):
    names = {"a::A": 1, "B": 2, "C": 3}
    paths = [write_plugin(tmp_path / f"lib{n}.so", name, value=n) for name, n in names.items()]
    registry.register(paths[2])
    (tmp_path / "program.py").write_text(PROGRAM)
    script = "import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    run_python(script, tmp_path / "program.py", method, *paths, pickle.dumps(registry.ops.C).hex())


def test_a_snapshot_keeps_the_whole_request_and_restores_once(tmp_path, registry):
    top = registry.register("top.so", provides="a::*", fallbacks=["other.so"], isolate=2.5)
    registry.register("top.so", provides="B", kind="native", requires=["base.so"])
    registry.register_module("acme.ops")
    snapshot, other = pickle.loads(pickle.dumps(registry.snapshot())), lazyops.Registry()
    snapshot.restore(other)
    generation = other.generation
    assert snapshot.restore(other) == other.libraries()
    assert (other.snapshot(), other.generation) == (registry.snapshot(), generation)
    assert snapshot.requests[0][2:] == (("B", "a::*"), snapshot.paths[2:], snapshot.paths[1:2], 2.5)
    assert snapshot.paths[0] == top.path


def test_a_snapshot_for_some_operators_has_those_that_may_provide_them(tmp_path, registry):
    registry.register(write_plugin(tmp_path / "liba.so", "A"), requires=tmp_path / "libbase.so")
    registry.register(write_plugin(tmp_path / "libb.so", "B"))
    registry.register(tmp_path / "libc.so", provides="c::*")
    registry.register_module("unknown")
    expected = [str(tmp_path / "libbase.so"), str(tmp_path / "liba.so"), "unknown"]
    assert paths_in(registry.snapshot(["A", "Add"])) == expected


def test_a_missing_file_is_fetched_when_it_is_first_needed(tmp_path, registry):
    for value, name in enumerate("ABC"):
        registry.register(write_plugin(tmp_path / "here" / f"lib{name}.so", name, value=value))
    snapshot, worker, fetched = registry.snapshot(describe=True), lazyops.Registry(), []
    shutil.move(tmp_path / "here", tmp_path / "there")
    (tmp_path / "there" / "libC.so").unlink()

    def fetch(path):
        fetched.append(path)
        return path.replace("/here/", "/there/")

    snapshot.restore(worker, fetch=fetch)
    assert worker.ops.B() == 1
    assert fetched == [snapshot.paths[1]]
    with pytest.raises(lazyops.UnknownOpError) as caught:
        worker.lookup("C")
    assert caught.value.__cause__.library == snapshot.paths[2]


def test_operators_of_different_registries_do_not_mix(tmp_path):
    pickles = []
    for value in range(2):
        registry = lazyops.Registry()
        registry.register(write_plugin(tmp_path / f"lib{value}.so", "A[FAST]", value=value))
        registry.register_module(write_module(tmp_path, python_op("B", value + 2)))
        pickles += [pickle.dumps(registry.lookup("A", "FAST")), pickle.dumps(registry.ops.B)]
    assert [pickle.loads(each)() for each in pickles] == [0, 2, 1, 3]
    assert pickle.loads(pickles[0]).signature.engine == "FAST"


def test_a_built_in_pickles_by_name_alone():
    data = pickle.dumps(lazyops.ops.Add)
    assert b".so" not in data
    assert pickle.loads(data)(1, 2) == 3


def test_an_unpickled_operator_whose_file_is_gone_says_so(tmp_path, registry):
    path = write_plugin(tmp_path / "liba.so", "A")
    registry.register(path)
    data = pickle.dumps(registry.ops.A)
    path.unlink()
    operator = pickle.loads(data)
    with pytest.raises(lazyops.UnknownOpError, match="no such file"):
        operator()


def test_a_library_pickles_as_its_request_and_not_its_state(tmp_path, registry):
    registry.register(write_plugin(tmp_path / "liba.so", "A")).load()
    registry.lookup("Add")
    libraries = registry.libraries()[:2]
    copies = pickle.loads(pickle.dumps(libraries))
    assert [(copy.path, copy.origin) for copy in copies] == [(e.path, e.origin) for e in libraries]
    assert (copies[0].state, copies[0].load().ops) == ("pending", ("A",))
