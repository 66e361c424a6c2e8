"""What a trigger loads, and who provides a name."""

import sys

import pytest

import lazyops
from support import compile_library, is_mapped
from support.libraries import (
    COUNT_START,
    constructor,
    python_op,
    write_module,
    write_plugin,
    write_truncated,
    write_unloadable,
)


def create_net(registry):
    net = lazyops.Net(registry=registry)
    net.A([], "y")
    lazyops.Workspace(registry=registry).create_net(net)


@pytest.mark.parametrize(
    "trigger",
    [lambda r: r.lookup("A"), lambda r: r.ops.A, lambda r: r.has_op("A"), create_net],
    ids=["lookup", "attribute", "has_op", "net"],
)
def test_a_trigger_loads_the_provider_and_what_it_cannot_read(trigger, tmp_path, registry, errors):
    plain = compile_library(tmp_path / "libplain.so", f'const char *unique = "{tmp_path}";')
    libraries = {
        "provider": registry.register(write_plugin(tmp_path / "liba.so", "A")),
        "other": registry.register(write_plugin(tmp_path / "libb.so", "B")),
        "promised": registry.register(write_truncated(tmp_path / "libc.so"), provides=["c::*"]),
        "plain": registry.register(plain),
        "module": registry.register_module(write_module(tmp_path, python_op("D"))),
        "promised module": registry.register_module("not_imported", provides=["E"]),
    }
    trigger(registry)
    loaded = {name for name, library in libraries.items() if library.state == "loaded"}
    assert loaded == {"provider", "plain", "module"}
    assert is_mapped(plain)
    assert libraries["plain"].ops == ()
    assert errors == []


def test_refresh_loads_every_request_and_no_built_in(tmp_path, registry):
    registry.register(write_plugin(tmp_path / "liba.so", "A"), provides=["A"])
    registry.register_module(write_module(tmp_path, ""), provides=["b::*"])
    registry.list_ops()
    registry.refresh()
    states = {(each.origin, each.state) for each in registry.libraries()}
    assert {("explicit", "loaded"), ("built-in", "pending")} <= states
    assert not {("explicit", "pending"), ("built-in", "loaded")} & states


def test_an_answer_is_kept_until_the_next_request(tmp_path, registry, errors):
    registry.register(write_plugin(tmp_path / "liba.so", "A", "acme::B"))
    namespace, operator = registry.ops.acme, registry.ops.A
    assert type(operator).__module__ == "lazyops._native.engine"
    assert vars(registry.ops)["A"] is operator is registry.lookup("A")
    for number, look_up in enumerate([lambda: registry.ops.A, lambda: namespace.B] * 2, 1):
        look_up()
        registry.register(tmp_path / f"absent{number}.so")
        look_up()
        assert len(errors) == number


def test_libraries_that_share_a_namespace_are_read_only_until_the_provider(
    tmp_path, registry, errors
):
    first = registry.register(write_plugin(tmp_path / "liba.so", "acme::A"), provides="acme::*")
    registry.register(write_plugin(tmp_path / "libb.so", "acme::B", value=2), provides="acme::*")
    registry.register(write_truncated(tmp_path / "libc.so"), provides="acme::*")
    assert registry.ops.acme.B() == 2
    assert (first.state, errors) == ("pending", [])


def test_a_request_outranks_a_built_in_that_is_already_loaded(tmp_path, registry):
    assert registry.ops.Relu([-1.0]) == [0]
    registry.register(write_plugin(tmp_path / "librelu.so", "Relu", value=9))
    assert registry.ops.Relu() == 9


def test_a_built_in_does_not_stand_in_for_a_failed_request(tmp_path, registry):
    registry.register(write_unloadable(tmp_path / "librelu.so", "Relu"))
    for _ in range(2):
        with pytest.raises(lazyops.UnknownOpError, match="its library failed to load"):
            registry.lookup("Relu")


@pytest.mark.parametrize("provides", [None, ["acme::A"], ["acme::*"]], ids=str)
@pytest.mark.parametrize(
    "first_use",
    [lambda r, _: r.has_op("B"), lambda r, _: r.refresh(), lambda _, later: later.load()],
    ids=["lookup", "refresh", "load"],
)
def test_the_later_duplicate_fails_whatever_is_used_first(
    provides, first_use, tmp_path, registry, errors
):
    registry.register(write_plugin(tmp_path / "liba.so", "acme::A", value=1), provides=provides)
    later = registry.register(write_plugin(tmp_path / "libb.so", "acme::A", "B", value=2))
    first_use(registry, later)
    assert registry.ops.acme.A() == 1
    assert [(error.library, error.reason) for error in errors] == [(later.path, "duplicate_op")]
    assert "liba.so" in errors[0].detail
    assert not is_mapped(later.path)


def test_engines(tmp_path, registry, errors):
    for value, name in enumerate(["A[FAST]", "A", "B[ONE]", "B[TWO]"]):
        registry.register(write_plugin(tmp_path / f"lib{value}.so", name, value=value))
    wanted = [("A", None), ("A", "FAST"), ("A", "OTHER"), ("B", None), ("B", "TWO"), ("B", "OTHER")]
    assert [registry.lookup(*key)() for key in wanted] == [1, 0, 1, 2, 3, 2]
    assert errors == []


def test_requirements_load_first_and_only_when_needed(tmp_path, registry):
    soname = f"-Wl,-soname,lib{tmp_path.name}.so"
    base = compile_library(tmp_path / "hidden.so", "int base(void) { return 1; }", soname)
    extra = "int base(void); int use(void) { return base(); }"
    top = write_plugin(tmp_path / "liba.so", "A", value=4, extra=extra, flags=[str(base)])
    module = registry.register_module(write_module(tmp_path, ""), provides=[])
    library = registry.register(top, requires=[base, module])
    registry.has_op("Add")
    assert not is_mapped(base)
    assert registry.ops.A() == 4
    assert module.path in sys.modules
    assert (library.loaded_for, module.loaded_for) == ("A", f"{top}, which requires it")
    assert library.load_seconds > 0
    with pytest.raises(ValueError, match="would require itself"):
        registry.register(base, requires=top)


def test_a_library_starts_once_for_all_registries(tmp_path, starts):
    path = write_plugin(tmp_path / "liba.so", "A", value=5, extra=constructor(COUNT_START))
    for registry in (lazyops.Registry(), lazyops.Registry()):
        assert registry.register(path).load().load().retry().state == "loaded"
        assert registry.ops.A() == 5
    assert starts() == 1


def test_callbacks_run_once_after_the_load_even_if_one_raises(tmp_path, registry):
    library = registry.register(write_plugin(tmp_path / "liba.so", "A", value=6))
    calls = []
    library.on_load(lambda _: 1 / 0)
    library.on_load(lambda loaded: calls.append((loaded.state, registry.ops.A())))
    assert calls == []
    with pytest.raises(ZeroDivisionError):
        registry.lookup("A")
    registry.refresh()
    library.on_load(calls.append)
    assert calls == [("loaded", 6), library]
