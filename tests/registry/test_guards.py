"""A test for each retry and guard. A hook puts the rival's move at the moment that matters."""

import importlib
import os
import time
from contextlib import nullcontext

import pytest

import lazyops
from lazyops.kinds import imports
from lazyops.kinds.build import Build
from support import is_mapped
from support.libraries import (
    constructor,
    python_op,
    write_module,
    write_plugin,
    write_truncated,
    write_unloadable,
)
from support.threads import PATIENCE, in_thread


def overtake_while_opening(registry, source, rival):
    """Restore `source`'s requests. As their first absent file is opened, `rival` runs in full."""
    rivals = [rival]

    def fetch(path):
        while rivals:
            in_thread(rivals.pop()).result(PATIENCE)
        return path

    return source.snapshot().restore(registry, fetch=fetch)


def test_a_failure_that_two_threads_find_is_reported_once(tmp_path, registry, errors):
    source = lazyops.Registry()
    source.register(tmp_path / "absent.so")
    [library] = overtake_while_opening(registry, source, registry.refresh)
    assert [library.load().error] == errors


def test_a_build_that_two_threads_pass_over_is_passed_over_once(tmp_path, registry, errors):
    builds = [write_plugin(tmp_path / f"lib{n}.so", "A", value=n) for n in (1, 2)]
    source = lazyops.Registry()
    source.register(tmp_path / "absent.so", fallbacks=builds)
    [library] = overtake_while_opening(registry, source, registry.refresh)
    loads = []
    library.on_load(loads.append)
    assert (registry.ops.A(), library.ops, loads, errors) == (1, ("A",), [library], [])
    assert not is_mapped(builds[1])


def test_a_late_reader_does_not_replace_the_build_that_was_loaded(tmp_path, registry):
    path, source = tmp_path / "liba.so", lazyops.Registry()
    source.register(path)

    def load_and_replace():
        write_plugin(path, "A", value=1)
        registry.refresh()
        write_plugin(path, "B", value=2)

    [library] = overtake_while_opening(registry, source, load_and_replace)
    assert (registry.ops.A(), library.ops) == (1, ("A",))


def test_a_net_finds_a_name_whose_provider_a_later_load_registers(tmp_path, registry):
    first = write_plugin(tmp_path / "liba.so", "A", value=1)
    second = registry.register(write_plugin(tmp_path / "libb.so", "B", value=2))
    second.on_load(lambda _: registry.register(first))
    net, workspace = lazyops.Net(), lazyops.Workspace(registry=registry)
    net.add_op("A", [], "a"), net.add_op("B", [], "b")
    workspace.run(net)
    assert dict(workspace) == {"a": 1, "b": 2}


def test_refresh_loads_what_its_loads_register(tmp_path, registry):
    later = write_plugin(tmp_path / "libb.so", "B")
    first = registry.register(write_plugin(tmp_path / "liba.so", "A"))
    first.on_load(lambda _: registry.register(later, provides="B"))
    registry.refresh()
    assert is_mapped(later)


def test_a_trigger_reads_what_its_reading_registers(tmp_path, registry):
    later = write_module(tmp_path, "")
    first = registry.register_module(write_module(tmp_path, ""))
    first.on_load(lambda _: registry.register_module(later))
    lazyops.Workspace(registry=registry).create_net(lazyops.Net())
    assert [library.state for library in registry.libraries()] == ["loaded", "loaded"]


@pytest.mark.parametrize("find", [lambda r: r.lookup("Relu"), lambda r: r.ops.Relu])
def test_a_lookup_answers_for_a_request_that_its_own_load_made(find, tmp_path, registry):
    better = write_plugin(tmp_path / "liba.so", "Relu", value=1)
    for library in registry.libraries(installed=True):
        library.on_load(lambda _: registry.register(better))
    find(registry)
    assert find(registry)() == 1


def test_a_replacement_from_the_handler_spares_the_built_in_its_load(tmp_path, registry):
    replacement = write_plugin(tmp_path / "libb.so", "Relu", value=2)
    registry.register(write_truncated(tmp_path / "liba.so"))
    registry.set_error_handler(lambda _: registry.register(replacement))
    assert registry.ops.Relu() == 2
    assert [each.path for each in registry.libraries() if each.state == "loaded"] == [
        str(replacement)
    ]


@pytest.mark.parametrize("find", ["lookup('Relu')", "ops.Relu"])
def test_an_answer_given_while_its_better_was_loading_is_not_kept(find, tmp_path, registry, shared):
    body = f"import shared; shared.runs.append(shared.registry.{find}([-1.0]))\n"
    registry.register_module(write_module(tmp_path, body + python_op("Relu", 5)))
    registry.refresh()
    assert (shared.runs, eval(f"registry.{find}")()) == ([0], 5)


def test_a_library_waits_for_a_requirement_that_is_still_loading(tmp_path, registry, shared):
    body = "import shared; shared.runs.append(shared.registry.has_op('A'))"
    module = registry.register_module(write_module(tmp_path, body), provides=[])
    registry.register(write_plugin(tmp_path / "liba.so", "A", value=1), requires=module)
    module.load()
    assert (shared.runs, registry.ops.A()) == ([False], 1)


def test_a_replaced_file_is_no_rival_for_the_name_that_it_had(tmp_path, registry, errors):
    first = registry.register(write_plugin(tmp_path / "liba.so", "A"))
    registry.has_op("Add")
    write_plugin(first.path, "Other")
    registry.register(write_plugin(tmp_path / "libb.so", "A", value=2)).load()
    assert (registry.ops.A(), errors) == (2, [])


def test_a_request_that_comes_back_makes_a_duplicate_of_its_stand_in(tmp_path, registry, errors):
    first = registry.register(write_unloadable(tmp_path / "liba.so", "A")).load()
    later = registry.register(write_plugin(tmp_path / "libb.so", "A", "B"))
    registry.has_op("Add")
    write_plugin(first.path, "A")
    first.retry()
    assert later.load().error.reason == "duplicate_op"
    assert not is_mapped(later.path)


def test_a_file_that_takes_over_the_inode_of_a_moved_one_is_another_library(tmp_path, registry):
    old = registry.register(write_plugin(tmp_path / "liba.so", "A"))
    os.rename(old.path, tmp_path / "libb.so")
    assert registry.register(tmp_path / "libb.so") is not old


@pytest.mark.parametrize("last_to_wait", ["importer", "loader"])
def test_a_true_cycle_between_two_threads_ends(last_to_wait, tmp_path, registry, shared):
    """One thread imports a module that needs A; the other loads A's module, which imports it."""
    delay = {last_to_wait: 0.1}.get
    program = write_module(
        tmp_path,
        f"""
        import shared, time
        shared.entered.set(); shared.go.wait(); time.sleep({delay("importer", 0)})
        shared.registry.has_op("A")
        """,
    )
    body = f"import shared, time; shared.go.set(); time.sleep({delay('loader', 0)})\n"
    registry.register_module(write_module(tmp_path, f"{body}import {program}\n{python_op('A', 1)}"))
    importer = in_thread(lambda: importlib.import_module(program))
    assert shared.entered.wait(PATIENCE)
    assert in_thread(lambda: registry.ops.A()).result(PATIENCE) == 1
    importer.result(PATIENCE)


def test_a_failing_module_runs_once_for_a_thread_that_waited(tmp_path, registry, errors, shared):
    body = "import shared; shared.runs.append(1); shared.entered.set(); shared.go.wait(); 1 / 0"
    library = registry.register_module(write_module(tmp_path, body))
    first = in_thread(library.load)
    assert shared.entered.wait(PATIENCE)
    second = in_thread(library.load)
    time.sleep(0.1)  # A slower thread finds the failure recorded, and passes as well.
    shared.go.set()
    first.result(PATIENCE), second.result(PATIENCE)
    assert (shared.runs, errors) == ([1], [library.error])


def test_a_request_that_comes_back_takes_its_name_back(tmp_path, registry, errors):
    first = registry.register(write_unloadable(tmp_path / "liba.so", "A"))
    registry.register(write_plugin(tmp_path / "libb.so", "A", value=2), provides="A")
    first.load()
    assert registry.ops.A() == 2
    write_plugin(first.path, "A", value=1)
    first.retry()
    assert registry.ops.A() == 1


def test_a_mended_file_is_not_judged_by_the_manifest_that_it_had(tmp_path, registry):
    library = registry.register(write_plugin(tmp_path / "liba.so", "A(x y"))
    registry.has_op("Add")
    write_plugin(library.path, "A", value=1)
    assert registry.ops.A() == 1


def test_a_build_that_is_loaded_does_not_start_again(tmp_path):
    build, starts = Build(write_module(tmp_path, ""), "python"), []
    for _ in range(2):
        build.load(starts.append, nullcontext())
    assert len(starts) == 1


def test_a_constructor_may_load_another_file(tmp_path, registry, shared):
    script = "import shared; shared.runs.append(shared.registry.ops.B())"
    extra = "int PyRun_SimpleString(const char *);" + constructor(f'PyRun_SimpleString("{script}")')
    registry.register(write_plugin(tmp_path / "liba.so", "A", value=1, extra=extra))
    registry.register(write_plugin(tmp_path / "libb.so", "B", value=2))
    assert (registry.ops.A(), shared.runs) == (1, [2])


def test_a_cycle_is_seen_before_the_module_of_a_claim_exists(tmp_path, shared, monkeypatch):
    body = """
        import shared, time
        from lazyops.kinds.imports import StillLoading, with_claim
        shared.entered.set(); shared.go.wait(); time.sleep(0.1)
        try:
            with_claim("cycle", lambda: None)
        except StillLoading:
            pass
    """
    program = write_module(tmp_path, body)
    importer = in_thread(lambda: importlib.import_module(program))
    assert shared.entered.wait(PATIENCE)
    monkeypatch.setattr(
        imports._Claim, "create_module", lambda _: (shared.go.set(), __import__(program))[0]
    )
    in_thread(lambda: imports.with_claim("cycle", lambda: shared.runs.append(1))).result(PATIENCE)
    assert importer.result(PATIENCE) and shared.runs == [1]
