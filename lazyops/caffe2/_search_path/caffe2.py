"""Stands in for `caffe2` in the processes that multiprocessing spawns for an old script.

They inherit `sys.path`, but not the finder.
"""

import sys
from importlib import import_module

from lazyops.caffe2 import install

del sys.modules["caffe2"]
install()
import_module("caffe2")
