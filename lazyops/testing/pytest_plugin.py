"""The pytest options for recordings. pytest loads this at every start, so it imports little."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from lazyops.testing.options import options

if TYPE_CHECKING:
    from _pytest.config.argparsing import Parser


def pytest_addoption(parser: Parser) -> None:
    group = parser.getgroup("lazyops", "recorded regression tests of operators")
    group.addoption(
        "--lazyops-record", action="store_true", help="write recordings instead of checking them"
    )
    group.addoption(
        "--lazyops-skip-recordings", action="store_true", help="neither write nor check recordings"
    )
    group.addoption(
        "--lazyops-recordings",
        metavar="FOLDER",
        help="where recordings are kept (default: recordings/ beside each test file)",
    )


# After every conftest.py, which may set the options too: the command line has the last word.
@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.option.lazyops_record and config.option.lazyops_skip_recordings:
        raise pytest.UsageError("--lazyops-record and --lazyops-skip-recordings exclude each other")
    options.record |= config.option.lazyops_record
    options.skip |= config.option.lazyops_skip_recordings
    if config.option.lazyops_recordings is not None:
        options.folder = config.invocation_params.dir / config.option.lazyops_recordings


# The older style of wrapper, because this also loads under whichever pytest is installed.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, None]:
    outer = options.test
    path = getattr(item, "path", None)
    options.test = (path, item.nodeid.partition("::")[2].replace("::", ".")) if path else None
    yield
    options.test = outer
