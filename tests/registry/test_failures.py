"""Each failure is reported once, and a missing operator says why."""

import gc
import logging
import pickle
import threading
import warnings
import weakref

import pytest

from lazyops import LoadError, LoadWarning, UnknownOpError
from support import run_python
from support.libraries import (
    python_op,
    write_module,
    write_plugin,
    write_truncated,
    write_unloadable,
)

pytestmark = pytest.mark.filterwarnings("error")


def test_a_load_error_pickles_and_prints_safely():
    error = LoadError("/lib\x1b.so", "truncated", "it is truncated", "copy it again")
    error.add_note("on a worker")
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, OSError)
    assert vars(copy) == vars(error)
    assert str(copy) == "cannot load /lib\\x1b.so: it is truncated\n  hint: copy it again"


def test_handlers_are_swapped_and_restored(registry):
    assert registry.set_error_handler(print) is None
    with pytest.raises(ZeroDivisionError), registry.error_handler(repr):
        assert registry.handler is repr
        raise ZeroDivisionError
    assert registry.set_error_handler(None) is print
    with pytest.raises(TypeError, match="function or None"):
        registry.set_error_handler("ignore")


def test_a_bare_raise_in_the_handler_leaves_the_untried_pending(tmp_path, registry):
    def reraise(error):
        raise

    registry.set_error_handler(reraise)
    libraries = [registry.register(tmp_path / f"absent{number}.so") for number in range(2)]
    libraries.append(registry.register(write_plugin(tmp_path / "liba.so", "A", value=1)))
    for failing in range(2):
        with pytest.raises(LoadError) as caught:
            registry.lookup("A")
        assert caught.value is libraries[failing].error
        assert {library.state for library in libraries[failing + 1 :]} == {"pending"}
    assert registry.ops.A() == 1


def test_a_handler_that_raises_about_a_requirement_leaves_its_user_pending(tmp_path, registry):
    def reraise(error):
        raise

    registry.set_error_handler(reraise)
    library = registry.register(write_plugin(tmp_path / "liba.so", "A"), requires="absent.so")
    with pytest.raises(LoadError, match=r"absent\.so"):
        registry.lookup("A")
    assert library.state == "pending"


def test_the_handler_holds_no_lock_and_may_supply_a_replacement(tmp_path, registry):
    def replace(error):
        registry.set_error_handler(None)
        registry.register(write_plugin(tmp_path / "libb.so", "A", value=2))
        thread = threading.Thread(target=registry.lookup, args=["A"], daemon=True)
        thread.start()
        thread.join(30)
        assert not thread.is_alive()

    registry.register(write_unloadable(tmp_path / "liba.so", "A"))
    registry.set_error_handler(replace)
    assert registry.ops.A() == 2


def test_without_a_handler_refresh_tries_everything_and_tells_of_all(tmp_path, registry):
    names = ["first.so", write_plugin(tmp_path / "liba.so", "A"), "second.so"]
    libraries = [registry.register(name) for name in names]
    with (
        pytest.warns(LoadWarning, match="second") as warned,
        pytest.raises(LoadError, match="first"),
    ):
        registry.refresh()
    assert len(warned) == 1
    assert [library.state for library in libraries] == ["failed", "loaded", "failed"]
    registry.refresh()


def test_without_a_handler_an_unneeded_failure_is_one_warning_at_the_caller(tmp_path, registry):
    registry.register(write_truncated(tmp_path / "libcut.so"))
    registry.register(write_plugin(tmp_path / "liba.so", "A", "B"))
    with pytest.warns(LoadWarning, match="truncated") as warned:
        registry.lookup("A"), registry.lookup("B"), registry.refresh()
    assert [warning.filename for warning in warned] == [__file__]


def test_has_op_does_not_hide_a_failure(tmp_path, registry):
    registry.register(write_unloadable(tmp_path / "liba.so", "A"))
    with pytest.warns(LoadWarning, match="absent"):
        assert not registry.has_op("A")


@pytest.mark.parametrize(
    ("provides", "whose"), [(["acme::A"], "its library"), (None, "a library that might provide it")]
)
def test_a_missing_operator_gives_the_cause_every_time(provides, whose, tmp_path, registry):
    library = registry.register(write_truncated(tmp_path / "liba.so"), provides=provides)
    for _ in range(2):
        with pytest.raises(UnknownOpError, match=f"'acme::A': {whose} failed.*truncated") as caught:
            registry.lookup("acme::A")
        assert caught.value.__cause__ is library.error
    with pytest.raises(UnknownOpError, match="truncated"):
        registry.ops.acme.A  # noqa: B018


def test_a_missing_operator_otherwise_names_the_nearest(tmp_path, registry, errors):
    registry.register(write_plugin(tmp_path / "liba.so", "acme::Stretch"))
    registry.register(write_unloadable(tmp_path / "libb.so", "Unrelated")).load()
    for name in ("acme::Strech", "Stretch", "acme::stretch"):
        with pytest.raises(UnknownOpError, match="did you mean 'acme::Stretch'") as caught:
            registry.lookup(name)
        assert caught.value.__cause__ is None
    assert not hasattr(registry.ops, "nothing")
    assert not hasattr(registry.ops.acme, "Nothing")


def test_a_wrong_provides_is_named(tmp_path, registry):
    library = registry.register(write_plugin(tmp_path / "liba.so", "A"), provides=["B"])
    with pytest.raises(UnknownOpError, match="registered as providing it, but does not"):
        registry.lookup("B")
    with pytest.raises(UnknownOpError, match="`provides` leaves it out"):
        registry.lookup("A")
    assert library.state == "pending"


def test_a_failure_is_kept_until_retry(tmp_path, registry, errors):
    base = write_truncated(tmp_path / "libbase.so")
    library = registry.register(write_plugin(tmp_path / "liba.so", "A", value=1), requires=base)
    assert not registry.has_op("A")
    assert [error.reason for error in errors] == ["truncated", "requirement_failed"]
    assert library.error.__cause__ is errors[0]
    assert library.retry().state == "failed"
    assert len(errors) == 4
    write_plugin(base, "Base")
    assert not registry.has_op("A")
    with registry.error_handler(None), pytest.raises(LoadError, match="requires"):
        library.load()
    assert (library.retry().state, library.error) == ("loaded", None)
    assert registry.ops.A() == 1
    assert len(errors) == 4


@pytest.mark.parametrize("exception", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_is_no_failure(exception, tmp_path, registry, errors):
    stop = (
        f"import os\nif not os.path.exists({str(tmp_path / 'go')!r}): raise {exception.__name__}\n"
    )
    library = registry.register_module(write_module(tmp_path, python_op("A", 1) + stop))
    with pytest.raises(exception):
        registry.lookup("A")
    assert (library.state, library.ops, errors) == ("pending", (), [])
    (tmp_path / "go").touch()
    assert registry.ops.A() == 1


def test_events_go_to_the_logger(tmp_path, registry, caplog):
    good = write_plugin(tmp_path / "liba.so", "A")
    registry.register(tmp_path / "absent.so", fallbacks=[good])
    registry.register(tmp_path / "lost.so")
    with caplog.at_level(logging.INFO, "lazyops"), warnings.catch_warnings(action="ignore"):
        registry.lookup("A")
    assert [record.event for record in caplog.records] == ["fallback", "failed", "loaded"]
    assert caplog.messages[-1].endswith("ms, for A")


def test_loading_does_not_import_logging(tmp_path):
    script = """
        import sys
        had_logging = "logging" in sys.modules
        import lazyops
        lazyops.register(sys.argv[1]).load()
        assert had_logging or "logging" not in sys.modules
    """
    run_python(script, write_plugin(tmp_path / "liba.so", "A"))


def test_a_miss_leaves_a_request_for_another_namespace_unopened(tmp_path):
    script = """
        import sys, lazyops
        lazyops.register(sys.argv[1], provides=["acme::*"])
        opened = []
        sys.addaudithook(lambda event, arguments: event == "open" and opened.append(arguments[0]))
        for name in ("acm", "acm::Stretch"):
            try:
                getattr(lazyops.ops, name)
            except lazyops.UnknownOpError as error:
                print(error)
        assert sys.argv[1] not in opened
    """
    messages = run_python(script, write_plugin(tmp_path / "liba.so", "acme::Stretch"))
    assert messages.count("did you mean the namespace 'acme'?") == 2


def test_no_other_name_is_suggested_when_the_library_of_the_namespace_failed(tmp_path, registry):
    registry.register(write_truncated(tmp_path / "liba.so"), provides=["acme::*"])
    with pytest.raises(UnknownOpError, match="truncated") as caught:
        registry.lookup("acme::Relu")
    assert "did you mean" not in str(caught.value)


def test_an_operator_of_a_mere_requirement_says_to_register_it(tmp_path, registry):
    required = write_plugin(tmp_path / "libb.so", "B")
    registry.register(write_plugin(tmp_path / "liba.so", "A"), requires=[required]).load()
    with pytest.raises(UnknownOpError, match=r"libb\.so has it, but is only required"):
        registry.lookup("B")


def test_raising_a_kept_error_again_does_not_lengthen_its_traceback(tmp_path, registry):
    library = registry.register(tmp_path / "libabsent.so")
    lengths = set()
    for _ in range(3):
        with pytest.raises(LoadError) as caught:
            library.load()
        lengths.add(len(caught.traceback))
    assert len(lengths) == 1


@pytest.mark.parametrize("handler", [None, lambda error: None])
def test_a_kept_error_does_not_keep_the_locals_of_the_caller(tmp_path, registry, handler):
    registry.register(tmp_path / "libabsent.so", fallbacks=[tmp_path / "libabsent_too.so"])
    registry.register(write_unloadable(tmp_path / "liba.so", "A"))
    registry.set_error_handler(handler)

    def call():
        model = set()
        assert not registry.has_op("A")
        return weakref.ref(model)

    with warnings.catch_warnings(action="ignore", category=LoadWarning):
        reference = call()
    gc.collect()
    assert reference() is None


def test_retry_finds_a_module_in_a_folder_that_was_absent(tmp_path, registry, errors, monkeypatch):
    (tmp_path / "staged").mkdir()
    name = write_module(tmp_path / "staged", python_op("late::A"))
    monkeypatch.syspath_prepend(tmp_path / "later")
    library = registry.register_module(name).load()
    assert library.error.reason == "not_found"
    (tmp_path / "staged").rename(tmp_path / "later")
    assert library.retry().state == "loaded"


def test_an_attribute_error_of_a_callback_does_not_pass_for_a_missing_operator(tmp_path, registry):
    registry.register(write_plugin(tmp_path / "liba.so", "A")).on_load(lambda it: it.absent)
    with pytest.raises(RuntimeError, match="absent"):
        hasattr(registry.ops, "A")


def test_an_ended_block_keeps_no_handler_whichever_ends_first(registry):
    first, second = registry.error_handler(print), registry.error_handler(repr)
    first.__enter__(), second.__enter__()
    first.__exit__(None, None, None)
    assert registry.handler is repr
    second.__exit__(None, None, None)
    assert registry.handler is None
