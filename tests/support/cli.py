"""Runs the command line as a user does."""

import json
import subprocess
import sys


def lazyops_command(*arguments, **options):
    command = [sys.executable, "-m", "lazyops", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def succeed(*arguments, **options):
    """What the command printed."""
    result = lazyops_command(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def succeed_with_json(*arguments, **options):
    return json.loads(succeed(*arguments, "--json", **options))


def complaint(capsys, *arguments):
    """The one line with which the command refuses. It runs in this process, which is quicker."""
    from lazyops.cli import main

    try:
        status = main([str(argument) for argument in arguments])
    except SystemExit as exit:
        status = exit.code
    printed = capsys.readouterr()
    assert status in (1, 2)
    assert printed.out == ""
    [line] = printed.err.splitlines()
    assert line.startswith("lazyops") and line.isprintable()
    return line
