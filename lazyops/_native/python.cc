#include "python.h"

#include <new>

namespace engine {

Ref get_attribute(PyObject* object, const char* name) {
  return Ref::steal(PyObject_GetAttrString(object, name));
}

Ref import_from(const char* module, const char* name) {
  return get_attribute(Ref::steal(PyImport_ImportModule(module)).get(), name);
}

int64_t to_integer(PyObject* number) {
  const long long value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred()) throw PythonError();
  return value;
}

std::string_view to_utf8(PyObject* text) {
  if (!PyUnicode_Check(text)) {
    PyErr_Format(PyExc_TypeError, "a name must be a str, got %s", Py_TYPE(text)->tp_name);
    throw PythonError();
  }
  Py_ssize_t size;
  const char* data = PyUnicode_AsUTF8AndSize(text, &size);
  if (!data) throw PythonError();
  return {data, static_cast<size_t>(size)};
}

Ref from_utf8(std::string_view text) {
  return Ref::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), "backslashreplace"));
}

std::string short_repr(PyObject* object) {
  const Ref repr = import_from("reprlib", "repr");
  return std::string(to_utf8(Ref::steal(PyObject_CallOneArg(repr.get(), object)).get()));
}

std::string take_error_text() {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) throw PythonError();
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Py_XDECREF(type);
  Py_XDECREF(traceback);
  const Ref error = Ref::steal(value);
  return std::string(to_utf8(Ref::steal(PyObject_Str(error.get())).get()));
}

void set_python_error() noexcept {
  try {
    try {
      throw;
    } catch (const Failure& failure) {
      const char* name = failure.status == LZ_IO_ERROR    ? "IoError"
                         : failure.status == LZ_TIMED_OUT ? "OpTimeoutError"
                                                          : "OpError";
      PyErr_SetObject(import_from("lazyops.errors", name).get(), from_utf8(failure.message).get());
    }
  } catch (const PythonError&) {
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

PyTypeObject* add_type(PyObject* module, const char* name, size_t size, unsigned flags,
                       PyType_Slot* slots) {
  flags |= Py_TPFLAGS_IMMUTABLETYPE;
  PyType_Spec spec{name, static_cast<int>(size), 0, flags, slots};
  auto* type = reinterpret_cast<PyTypeObject*>(Ref::steal(PyType_FromSpec(&spec)).release());
  if (PyModule_AddType(module, type) < 0) throw PythonError();
  return type;
}

}  // namespace engine
