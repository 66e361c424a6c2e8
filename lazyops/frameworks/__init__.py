"""All that knows a framework by its name. Registering imports this, so it stays light."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from lazyops.registry import Registry

# A file that names no kind is offered to each in this order.
KINDS = {
    "torch": "lazyops.frameworks.torch.kind:TorchKind",
    "tvm_ffi": "lazyops.frameworks.tvm_ffi:TvmFfiKind",
    "onnxruntime": "lazyops.frameworks.onnxruntime.kind:OnnxRuntimeKind",
    "tensorflow": "lazyops.frameworks.tensorflow:TensorFlowKind",
    "jax": "lazyops.frameworks.jax.kind:JaxKind",
    "ctypes": "lazyops.frameworks.ctypes:CtypesKind",
}


def note_request(registry: Registry, kind: str, provides: frozenset[str]) -> None:
    """Let a framework's own way of finding operators be a trigger."""
    if kind == "torch":
        from lazyops.frameworks.torch.ops_hook import watch

        watch(registry, {name.rpartition("::")[0] for name in provides} - {""})
