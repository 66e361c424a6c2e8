// Operators as custom calls in programs that XLA has compiled. engine.pyi describes the functions.
#pragma once

#include "python.h"

namespace engine {

PyObject* operator_bind_for_xla(PyObject* self, PyObject* arguments);
PyObject* xla_handler(PyObject* module, PyObject*);

}  // namespace engine
