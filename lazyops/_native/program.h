// A created net: its steps, bound to blobs.
#pragma once

#include "python.h"

namespace engine {

void add_program_type(PyObject* module);

}  // namespace engine
