import json

from support.cli import complaint, lazyops_command, succeed_with_json
from support.faults import CASES, HEALTHY, shared

BY_NAME = {case.name: case for case in CASES}


def test_each_library_gets_its_own_verdict(tmp_path):
    names = ["constructor_aborts", "truncated", "fifo", "undefined_cxx_symbol", "constructor_exits"]
    paths = [BY_NAME[name].build(tmp_path / str(index)) for index, name in enumerate(names)]
    healthy = shared(tmp_path / "libhealthy.so", HEALTHY)
    result = lazyops_command("check", *paths, healthy, "--json")
    assert result.returncode == 1
    *failed, passed = json.loads(result.stdout)
    assert [report["error"]["reason"] for report in failed] == [BY_NAME[n].reason for n in names]
    assert all(not report["ok"] and report["error"]["hint"] for report in failed)
    assert passed == {"library": str(healthy), "ok": True, "error": None, "warnings": []}


def test_the_report_for_people_has_cause_hint_and_warning(tmp_path):
    hangs = BY_NAME["constructor_hangs"].build(tmp_path)
    stack = shared(tmp_path / "libstack.so", HEALTHY, "-Wl,-z,execstack")
    result = lazyops_command("check", hangs, stack, "--timeout", "1")
    assert result.returncode == 1
    for mention in ("FAILED", "init_hang", "timed out", "hint:", "executable stack"):
        assert mention in result.stdout


def test_all_that_is_installed_loads():
    reports = succeed_with_json("check", "--timeout", "60")
    assert len(reports) > 5 and all(report["ok"] for report in reports)


def test_a_timeout_must_be_a_time(capsys):
    assert "seconds" in complaint(capsys, "check", "--timeout", "nan")
