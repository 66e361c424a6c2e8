"""Real operator libraries for the frameworks, which are found without importing them."""

from importlib.util import find_spec
from pathlib import Path

from support import compile_library

TORCH_SOURCE = """
#include <ATen/core/Tensor.h>
#include <torch/library.h>

static at::Tensor twice(const at::Tensor& x) { return x.add(x); }

TORCH_LIBRARY(myns, library) {
  library.def("twice(Tensor x) -> Tensor");
  library.impl("twice", c10::DispatchKey::CompositeImplicitAutograd, twice);
  library.def("opaque(Tensor x) -> Tensor");
  library.impl("opaque", c10::DispatchKey::CPU, twice);
}
"""

# On torch's stable ABI: a new operator, and a new overload of one above.
TORCH_FRAGMENT_SOURCE = """
#include <stdint.h>

typedef void Kernel(uint64_t *stack, uint64_t num_inputs, uint64_t num_outputs);
int aoti_torch_library_init_fragment(const char *ns, const char *file, uint32_t line, void **made);
int aoti_torch_library_def(void *library, const char *schema);
int aoti_torch_library_impl(void *library, const char *name, Kernel *kernel);

static void twice(uint64_t *stack, uint64_t num_inputs, uint64_t num_outputs) { stack[0] *= 2; }

__attribute__((constructor)) static void start(void) {
  void *library;
  aoti_torch_library_init_fragment("myns", "fragment.c", 1, &library);
  aoti_torch_library_def(library, "twice.number(int x) -> int");
  aoti_torch_library_impl(library, "twice.number", twice);
  aoti_torch_library_def(library, "doubled(int x) -> int");
  aoti_torch_library_impl(library, "doubled", twice);
}
"""

TVM_SOURCE = """
#define TVM_FFI_DLL_EXPORT_INCLUDE_METADATA 1
#include <tvm/ffi/function.h>

static int64_t add_one(int64_t x) { return x + 1; }

TVM_FFI_DLL_EXPORT_TYPED_FUNC(add_one, add_one);
"""


def package_folder(name):
    return Path(find_spec(name).origin).parent


def build_torch_library(output, source=TORCH_SOURCE):
    torch = package_folder("torch")
    flags = [f"-I{torch}/include", f"-L{torch}/lib", "-ltorch_cpu", "-lc10"]
    return compile_library(output, source, *flags, cxx="#include <torch" in source)


def build_tvm_library(output):
    tvm = package_folder("tvm_ffi")
    flags = ["-O2", f"-I{tvm}/include", f"-L{tvm}/lib", "-ltvm_ffi"]
    return compile_library(output, TVM_SOURCE, *flags, cxx=True)


def onnx_extensions_library():
    return next(package_folder("onnxruntime_extensions").glob("_extensions_pydll*.so"))


def onnx_model(*nodes, functions=()):
    """The bytes of a model from the strings `x` to the strings `y`."""
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.STRING, [None]) for name in "xy")
    domains = {"": 17, "ai.onnx.contrib": 1, **{node.domain: 1 for node in nodes if node.domain}}
    opsets = [helper.make_opsetid(*each) for each in domains.items()]
    graph = helper.make_graph(nodes, "test", [x], [y])
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8, functions=functions)
    return model.SerializeToString()


def upper_case_node(source="x", target="y"):
    from onnx import helper

    return helper.make_node("StringUpper", [source], [target], domain="ai.onnx.contrib")


def cut_copy(library, output):
    data = library.read_bytes()
    output.write_bytes(data[: len(data) // 2])
    return output


XLA_SOURCE = """
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

static ffi::Error scale(ffi::Buffer<ffi::F32> x, double factor, ffi::ResultBuffer<ffi::F32> y) {
  const float* in = x.typed_data();
  float* out = y->typed_data();
  for (size_t i = 0, size = x.element_count(); i < size; i++) out[i] = in[i] * (float)factor;
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(scale_by_hand, scale,
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::F32>>().Attr<double>("factor")
        .Ret<ffi::Buffer<ffi::F32>>());
"""


def build_xla_library(output, *flags):
    include = package_folder("jaxlib") / "include"
    return compile_library(output, XLA_SOURCE, "-isystem", include, *flags, cxx=True)
