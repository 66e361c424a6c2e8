"""Runs before a frozen program's own script, and in its place when lazyops starts a child."""

import sys

_CHILDREN = ("lazyops.registry.trial.child", "lazyops.packages.agent")
vars(sys)["lazyops_children"] = _CHILDREN

if len(sys.argv) == 3 and sys.argv[1] == "--lazyops-child" and sys.argv[2] in _CHILDREN:
    __import__(sys.argv[2], fromlist=["main"]).main()
    sys.exit()
