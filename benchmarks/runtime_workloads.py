"""Workloads on lazyops's own API, and their NumPy and plain Python peers."""

import os
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from timing import best, serve

import lazyops


def statement_seconds(statement: str) -> float:
    names = {"a": np.ones(4, np.float32), "np": np, "ops": lazyops.ops}
    assert eval(statement, names).tolist() == [2] * 4
    return min(timeit.repeat(statement, globals=names, number=50_000, repeat=9)) / 50_000


def eager_add() -> float:
    return statement_seconds("ops.Add(a, a)")


def numpy_add() -> float:
    return statement_seconds("np.add(a, a)")


def chain(length: int, elements: int) -> tuple[lazyops.Workspace, lazyops.Net]:
    workspace, net = lazyops.Workspace(), lazyops.Net("chain")
    workspace.update(x0=np.zeros(elements, np.float32), one=np.ones(elements, np.float32))
    for i in range(length):
        net.Add([f"x{i}", "one"], f"x{i + 1}")
    return workspace, net


def run_chain(length: str, elements: str) -> float:
    workspace, net = chain(int(length), int(elements))
    seconds = best(workspace.create_net(net).run, 20)
    assert (workspace[f"x{length}"] == int(length)).all()
    return seconds


def add_in_net() -> float:
    return run_chain("1000", "4") / 1000


def build_and_run_chain(length: str) -> float:
    def step() -> None:
        workspace, net = chain(int(length), 4)
        workspace.run(net)
        assert workspace[f"x{length}"][0] == int(length)

    return best(step, 1)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def chain_bytes(length: str, elements: str) -> int:
    lazyops.Workspace.run(*chain(1, 1))
    before = resident_bytes()
    workspace, net = chain(int(length), int(elements))
    created = workspace.create_net(net)
    created.run()
    grown = resident_bytes() - before
    assert (workspace[f"x{length}"] == int(length)).all()
    return grown


def bytes_after_calls(calls: str) -> int:
    """Eager calls, failing calls, feeds, net runs and fetches."""
    workspace, net = chain(1, 4)
    created, a = workspace.create_net(net), np.ones(4, np.float32)
    for _ in range(int(calls)):
        workspace["x0"] = lazyops.ops.Scale(a, scale=2.0)
        created.run()
        assert workspace["x1"][0] == 3
        try:  # noqa: SIM105
            lazyops.ops.Add(a, a[:3])
        except lazyops.OpError:
            pass
    return resident_bytes()


def two_nets(threads: str) -> float:
    """Two nets of mid-sized operators, each with a workspace of its own."""
    chains = [chain(8, 10_000) for _ in range(2)]
    nets = [workspace.create_net(net) for workspace, net in chains]
    with ThreadPoolExecutor(int(threads)) as pool:
        seconds = best(lambda: list(pool.map(lambda net: net.run(5000), nets)), 1)
    assert all((workspace["x8"] == 8).all() for workspace, _ in chains)
    return seconds


def large_operator(kind: str) -> float:
    random = np.random.default_rng(0)
    workspace, net = lazyops.Workspace(), lazyops.Net()
    if kind == "Conv":
        shapes = {"x": (1, 64, 112, 112), "w": (64, 64, 3, 3)}
        net.Conv(["x", "w"], "y", kernel=3, pad=1)
    elif kind == "Adagrad":
        shapes = {"y": (1 << 20,), "sum": (1 << 20,), "gradient": (1 << 20,), "rate": (1,)}
        net.Adagrad(["y", "sum", "gradient", "rate"], ["y", "sum"])
    else:
        shapes = {"x": (1 << 20,)}
        net.add_op(kind, "x", "y")
    workspace.update({name: random.random(shape, np.float32) for name, shape in shapes.items()})
    seconds = best(workspace.create_net(net).run, 30)
    assert np.isfinite(workspace["y"]).all()
    return seconds


def plain_write_and_read() -> float:
    """The 128 MiB of save_load: written, synced, and read back into new arrays."""
    arrays = [np.full(4 << 20, i, np.float32) for i in range(8)]

    def step() -> None:
        with open("plain", "wb", buffering=0) as file:
            for array in arrays:
                file.write(array.data)
            os.fsync(file.fileno())
        with open("plain", "rb", buffering=0) as file:
            arrays[:] = [np.fromfile(file, np.float32, 4 << 20) for _ in arrays]

    seconds = best(step, 1, repeats=3)
    assert arrays[7][-1] == 7
    os.remove("plain")
    return seconds


if __name__ == "__main__":
    serve(globals())
