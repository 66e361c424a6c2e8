"""A kit for testing operators. Its hypothesis strategies are in `lazyops.testing.strategies`."""

# pytest imports this package at every start, for its plugin, so the names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from lazyops.testing.call import OpCall
    from lazyops.testing.gradients import check_gradients
    from lazyops.testing.reference import check_reference
    from lazyops.testing.regression import check_recording

__all__ = ["OpCall", "check_gradients", "check_recording", "check_reference"]

_MODULE_OF = {
    "OpCall": "call",
    "check_gradients": "gradients",
    "check_recording": "regression",
    "check_reference": "reference",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
