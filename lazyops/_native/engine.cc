// The module. engine.pyi describes it.
#include "blas.h"
#include "blobs.h"
#include "convert.h"
#include "dlpack.h"
#include "operator.h"
#include "program.h"
#include "xla.h"

namespace engine {
namespace {

PyObject* use_blas(PyObject*, PyObject* wanted) {
  return entry([&] {
    import_numpy();
    if (wanted != Py_True) find_blas(nullptr);
    LzGemm smallest{};
    smallest.k = 1;
    return Ref::steal(PyBool_FromLong(blas_can_run(smallest)));
  });
}

PyMethodDef functions[] = {{"use_blas", use_blas, METH_O, nullptr},
                           {"copy_from_dlpack", copy_from_dlpack, METH_O, nullptr},
                           {"xla_handler", xla_handler, METH_NOARGS, nullptr},
                           {}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "engine", nullptr, -1, functions, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace engine

PyMODINIT_FUNC PyInit_engine() {
  using namespace engine;
  return entry([] {
    Ref module = Ref::steal(PyModule_Create(&definition));
    add_operator_type(module.get());
    add_resource_type(module.get());
    add_blobs_type(module.get());
    add_program_type(module.get());
    return module;
  });
}
