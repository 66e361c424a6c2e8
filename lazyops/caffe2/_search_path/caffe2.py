"""Stands in for `caffe2` in the processes that multiprocessing spawns for an old script.

They inherit `sys.path`, but not the finder.
"""

import sys
from importlib import import_module

from lazyops.caffe2._old_scripts import prepare

del sys.modules["caffe2"]
prepare()
import_module("caffe2")
