"""`register_module` serves any package: this one if it really works, and else that one."""

import pytest

import lazyops
from support import run_python
from support.libraries import COUNT_START, constructor
from support.packages import IMPORTS, OPENS, swallowed

CHOOSE = """
import sys, lazyops
library = lazyops.register_module("acme", fallbacks=["absent", "json"], isolate=eval(sys.argv[1]))
assert "acme" not in sys.modules
print(library.module.__name__, library.loaded_path)
"""
FAIL = """
import lazyops
lazyops.set_error_handler(lambda error: None)
try:
    lazyops.register_module("acme").module
except lazyops.LoadError as error:
    print(error.reason, error.detail)
"""


@pytest.mark.parametrize(
    ("build", "init", "chosen"),
    [
        (lambda site: site.extension(), IMPORTS, "acme"),
        (lambda site: site.cut_extension(), IMPORTS, "json"),
        (lambda site: site.extension(constructor("abort()")), IMPORTS, "json"),
        (lambda site: site.needing("libleaf.so.3"), swallowed(IMPORTS), "json"),
        (lambda site: None, "import os; os._exit(0)", "json"),
    ],
)
def test_the_first_module_that_works(site, build, init, chosen):
    build(site)
    site.install(init)
    assert run_python(CHOOSE, True, env=site.environment()).split() == [chosen, chosen]


def test_the_environment_isolates_modules_too(site):
    site.cut_extension()
    site.install()
    assert run_python(CHOOSE, False, env=site.environment(LAZYOPS_ISOLATE="1")) == "json json\n"


@pytest.mark.parametrize(
    "init",
    [OPENS, "import ctypes\ntry: ctypes.CDLL(__path__[0] + '/libops.so')\nexcept OSError: 1 / 0"],
)
def test_a_cause_that_was_raised_through_ctypes_is_kept(site, init):
    site.needing("libleaf.so.3", "acme/libops.so")
    site.install(init)
    printed = run_python(FAIL, env=site.environment())
    assert printed.startswith("missing_dependency") and "libops.so" in printed


def test_a_pass_holds_until_one_of_its_files_changes(site, tmp_path):
    site.extension(constructor(COUNT_START))
    site.install()
    environment = site.environment(STARTS=str(tmp_path / "starts"), PYTHONDONTWRITEBYTECODE="1")
    for starts in (2, 3):
        assert run_python(CHOOSE, True, env=environment) == "acme acme\n"
        assert (tmp_path / "starts").stat().st_size == starts
    (site.folder / "acme" / "__init__.py").write_text("import os; os.abort()")
    assert run_python(CHOOSE, True, env=environment) == "json json\n"


def test_bad_requests():
    registry = lazyops.Registry()
    with pytest.raises(ValueError, match="not the name of a module"):
        registry.register_module("acme", fallbacks=["plain/attention.py"])
    with pytest.raises(ValueError, match="number of seconds"):
        registry.register_module("acme", isolate=-1)
    with pytest.raises(AttributeError, match="not a module"):
        registry.register("liba.so").module  # noqa: B018
