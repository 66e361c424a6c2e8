"""`lazyops watch` puts this folder on PYTHONPATH, so that each Python of the program is watched."""

import os
import sys
from contextlib import suppress

_folder = os.path.dirname(__file__)
sys.path[:] = [each for each in sys.path if each != _folder]

# Run the sitecustomize that this one hides. Python expects the name to be there afterwards.
_this = sys.modules.pop(__name__)
with suppress(ImportError):
    __import__(__name__)
sys.modules.setdefault(__name__, _this)

# The program may start a Python that has no lazyops. A trial's child needs no watch.
with suppress(ImportError):
    if "LAZYOPS_CHILD" not in os.environ:
        from lazyops.watching import watch_and_print

        watch_and_print()
