import signal
import subprocess
import sys

import pytest

from support import run_python
from support.cli import lazyops_command
from support.packages import IMPORTS, KERNEL, OPENS, swallowed

CATCH = """
import sys, lazyops
heard = []
lazyops.set_error_handler(heard.append)
lazyops.watch()
try:
    import acme
except Exception as error:
    print(type(error).__name__, error, *getattr(error, "__notes__", ()))
print([each.reason for each in heard])
"""


def test_a_load_that_would_kill_the_process_is_an_import_error(site):
    site.cut_extension()
    site.install()
    plain = subprocess.run([sys.executable, "-c", "import acme"], env=site.environment())
    assert plain.returncode == -signal.SIGBUS
    printed = run_python(CATCH, env=site.environment())
    assert printed.startswith("ImportError") and "is truncated" in printed
    assert "hint:" in printed and printed.endswith("['truncated']\n")


@pytest.mark.parametrize("name", ["__path__[0] + '/libops.so'", "'libops.so'"])
def test_and_an_os_error_for_ctypes(site, name):
    site.cut_extension().rename(site.folder / "acme/libops.so")
    site.install(f"import ctypes; ctypes.CDLL({name})")
    printed = run_python(CATCH, env=site.environment(LD_LIBRARY_PATH=f"{site.folder}/acme"))
    assert printed.startswith("OSError") and printed.endswith("['truncated']\n")


def test_a_failure_keeps_its_message_and_gains_a_note(site):
    site.needing("libleaf.so.3")
    site.install()
    printed = run_python(CATCH, env=site.environment())
    assert printed.startswith("ImportError libleaf.so.3: cannot open shared object file")
    assert "lazyops: cannot load" in printed and "it needs libleaf.so.3" in printed


@pytest.mark.parametrize("init", [IMPORTS, OPENS])
def test_a_swallowed_failure_reaches_the_handler(site, init):
    site.needing("libleaf.so.3", *["acme/libops.so"] * (init is OPENS))
    site.install(swallowed(init))
    assert run_python(CATCH, env=site.environment()) == "['missing_dependency']\n"


def test_a_file_for_another_python_reaches_the_handler(site):
    site.extension(suffix=".cpython-39-x86_64-linux-gnu.so")
    site.install(swallowed(IMPORTS))
    assert run_python(CATCH, env=site.environment()) == "['python_mismatch']\n"


def test_it_is_off_until_asked_for_and_leaves_nothing_behind():
    run_python(
        """
        import ctypes, sys, lazyops
        from importlib.machinery import ExtensionFileLoader
        state = lambda: (dict(vars(ctypes.CDLL)), dict(vars(ExtensionFileLoader)), sys.meta_path[:])
        before, watch, heard = state(), lazyops.watch, []
        lazyops.set_error_handler(heard.append)
        assert state() == before
        with watch():
            with watch():
                import numpy
            assert state() != before and ctypes.CDLL(None).getpid() and not heard
        assert state() == before
        watch(), watch(), watch(False)
        assert state() == before
        """
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_a_fork_after_libgomp_has_started_threads_is_a_warning(site, threads):
    source = (
        "#include <unistd.h>\nvoid work(int n) {\n#pragma omp parallel num_threads(n)\nusleep(1);}"
    )
    program = f"""
        import ctypes, os, warnings, lazyops
        lazyops.watch()
        ctypes.CDLL({str(site.library("libwork.so", source, "-fopenmp"))!r}).work({threads})
        with warnings.catch_warnings(record=True, action="always") as warned:
            for _ in range(2):
                os.waitpid(os.fork() or os._exit(0), 0)
        print(sum("OpenMP threads" in str(each.message) for each in warned))
    """
    assert int(run_python(program)) == threads - 1


def test_a_second_openmp_runtime_is_a_warning(site):
    paths = [site.library(name, KERNEL) for name in ("libomp.so", "libiomp5.so")]
    program = """
        import ctypes, sys, warnings, lazyops
        with lazyops.watch(), warnings.catch_warnings(record=True, action="always") as warned:
            list(map(ctypes.CDLL, 2 * sys.argv[1:]))
        print(*(each.message for each in warned))
    """
    assert run_python(program, *paths).count("2 OpenMP runtimes") == 1


SCRIPT = """
import acme, atexit, beside, multiprocessing, pickle, sitecustomize, sys

def late():
    print(pickle.loads(pickle.dumps(late)).__name__)

if __name__ == "__main__":
    print(__file__, sys.argv[1:], sys.path, sitecustomize.__file__, flush=True)
    atexit.register(late)
    worker = multiprocessing.get_context("spawn").Process()
    worker.start(), worker.join()
    sys.exit(7 + worker.exitcode)
"""


@pytest.mark.parametrize("program", [["script.py"], ["-m", "script"]])
def test_the_command_runs_a_program_and_its_workers_as_python_would(site, tmp_path, program):
    site.install(swallowed(IMPORTS))
    (site.folder / "sitecustomize.py").touch()
    (tmp_path / "beside.py").touch()
    (tmp_path / "script.py").write_text(SCRIPT)
    words, options = [*program, "--", "-m", "--json"], {"env": site.environment(), "cwd": tmp_path}
    plain = subprocess.run([sys.executable, *words], capture_output=True, text=True, **options)
    site.cut_extension()
    watched = lazyops_command("watch", *words, **options)
    assert (watched.returncode, watched.stdout) == (7, plain.stdout) and "late" in plain.stdout
    assert watched.stderr.count("is truncated") == 2


def test_a_top_level_extension_for_another_python(site):
    site.library("acme.cpython-39-x86_64-linux-gnu.so", KERNEL)
    assert run_python(CATCH, env=site.environment()).endswith("['python_mismatch']\n")


def test_a_warning_never_fails_a_load(site):
    paths = [site.library(name, KERNEL) for name in ("libomp.so", "libiomp5.so")]
    program = "import ctypes, sys, lazyops; lazyops.watch(); list(map(ctypes.CDLL, sys.argv[1:]))"
    run_python(program, *paths, env=site.environment(PYTHONWARNINGS="error"))
