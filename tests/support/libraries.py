"""Many small plugins for the price of one compilation, and modules of Python operators."""

import functools
import itertools
import os
import tempfile
import textwrap
from pathlib import Path

from support import compile_library

_WIDTH = 60
_serial = itertools.count()

_TEMPLATE = """
#include <stdlib.h>
#include <stdio.h>
#include <signal.h>
#include <unistd.h>
#include "lazyops.h"
static volatile char value[] = "{value}";
static LzStatus run(LzCall *call) {{
  LzTensor *y = call->host->output(call, 0, LZ_INT64, 0, NULL);
  if (y) *(int64_t *)y->data = atoi((const char *)value);
  return y ? LZ_OK : LZ_FAILED;
}}
{operators}
{extra}
"""


def _placeholder(label):
    return label.ljust(_WIDTH, "_")


@functools.cache
def _template(count, extra, flags):
    operators = "\n".join(
        f'LZ_OPERATOR(op{slot}, "{_placeholder(f"Slot{slot}")}() -> y", "A constant.", .run = run);'
        for slot in range(count)
    )
    source = _TEMPLATE.format(value=_placeholder("Value"), operators=operators, extra=extra)
    with tempfile.TemporaryDirectory() as folder:
        return compile_library(Path(folder) / "template.so", source, *flags).read_bytes()


def write_plugin(path, *names, value=0, extra="", flags=()):
    """A plugin whose operators take nothing and return `value`. No two have the same bytes.

    A name may carry an engine, as in "FC[FAST]". `extra` is more C. The file is replaced whole.
    """
    data = _template(len(names), extra, tuple(flags))
    texts = {f"Slot{slot}": name for slot, name in enumerate(names)}
    texts["Value"] = f"{value} {os.getpid()} {next(_serial)}"
    for label, text in texts.items():
        data = data.replace(_placeholder(label).encode(), text.ljust(_WIDTH).encode())
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)
    return path


def write_unloadable(path, *names):
    """A plugin whose manifest can be read, and on which dlopen fails."""
    return write_plugin(path, *names, extra="int absent(void); int use(void) { return absent(); }")


def write_truncated(path):
    os.truncate(write_plugin(path, "Lost"), 3000)
    return path


def constructor(body):
    """C for `extra`, which runs when the library is loaded."""
    return f"__attribute__((constructor)) static void start(void) {{ {body}; }}"


# Adds a byte to the file that $STARTS names, each time that the library starts in any process.
COUNT_START = 'FILE *f = fopen(getenv("STARTS"), "a"); fputc(46, f); fclose(f)'


def write_module(folder, body):
    """A module with a name that no other test uses. `lazyops` is imported in it."""
    name = f"operators_{os.getpid()}_{next(_serial)}"
    (Path(folder) / f"{name}.py").write_text("import lazyops\n" + textwrap.dedent(body))
    return name


def python_op(name, value=0):
    """The source of an operator like those of `write_plugin`."""
    return f"lazyops.op({name!r})(lambda: {value})\n"
