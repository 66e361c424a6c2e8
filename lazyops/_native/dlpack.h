// Tensors of other libraries, in DLPack's capsules. engine.pyi describes the functions.
#pragma once

#include "python.h"

namespace engine {

PyObject* copy_from_dlpack(PyObject* module, PyObject* capsule);

}  // namespace engine
