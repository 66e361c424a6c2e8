// A call of an operator's shape rule, on tensors that have no data.
#include "convert.h"
#include "single_call.h"

namespace engine {
namespace {

void set_type(Value& value, LzDType dtype, int32_t ndim, const int64_t* shape) {
  if (dtype.code == LZ_CODE_RESOURCE) {
    value.dtype = LZ_RESOURCE;
  } else {
    value.borrow_checked(dtype, ndim, shape, nullptr);
  }
  value.data = nullptr;
}

LzDType dtype_named(std::string_view name) {
  for (const LzDType dtype :
       {LZ_FLOAT32, LZ_FLOAT64, LZ_FLOAT16, LZ_BFLOAT16, LZ_INT8, LZ_INT16, LZ_INT32, LZ_INT64,
        LZ_UINT8, LZ_UINT16, LZ_UINT32, LZ_UINT64, LZ_BOOL, lz_dtype(LZ_CODE_COMPLEX, 64),
        lz_dtype(LZ_CODE_COMPLEX, 128), LZ_STRING, LZ_BYTES, LZ_RESOURCE}) {
    if (name == lz_dtype_name(dtype)) return dtype;
  }
  throw Failure{"dtype " + std::string(name) + " is not supported"};
}

void read_type(Value& value, PyObject* type) {
  PyObject *name, *sizes;
  if (!PyArg_Parse(type, "(OO!)", &name, &PyTuple_Type, &sizes)) throw PythonError();
  std::vector<int64_t> shape(PyTuple_GET_SIZE(sizes));
  for (size_t axis = 0; axis < shape.size(); axis++) {
    shape[axis] = to_integer(PyTuple_GET_ITEM(sizes, axis));
  }
  set_type(value, dtype_named(to_utf8(name)), shape.size(), shape.data());
}

class InferCall final : public SingleCall {
 public:
  explicit InferCall(int32_t count) : made(count) {}

  Value* output(int32_t index, LzDType dtype, int32_t ndim, const int64_t* shape) override {
    auto value = std::make_unique<Value>();
    set_type(*value, dtype, ndim, shape);
    return (made[index] = std::move(value)).get();
  }

  Value* update(int32_t index, int32_t input) override {
    return output(index, inputs[input]->dtype, inputs[input]->ndim, inputs[input]->shape);
  }

  Value* resize_rows(int32_t index, int32_t input, int64_t rows) override {
    const Value& source = Value::of(inputs[input]);
    if (source.ndim == 0) throw Failure{"expected a tensor with rows, got " + source.describe()};
    std::vector<int64_t> shape(source.shape, source.shape + source.ndim);
    shape[0] = rows;
    return output(index, source.dtype, source.ndim, shape.data());
  }

  void detach() override {}

  std::vector<std::unique_ptr<Value>> made;
};

Ref infer(const Operator& op, const Request& request, bool must_repeat) {
  ShortArray<Value, 4> values(request.num_inputs);
  ShortArray<const LzTensor*, 4> inputs(request.num_inputs);
  for (int32_t i = 0; i < request.num_inputs; i++) {
    read_type(values[i], request.input(i));
    inputs[i] = &values[i];
  }
  InferCall call(request.num_outputs);
  call.perform(op, op.table.infer, request.attributes, inputs.data(), request.num_inputs,
               request.num_outputs);
  if (must_repeat && call.drew_seed) {
    throw Failure{
        "it draws random numbers, and a compiler may merge or repeat its calls: draw them with the "
        "framework, and pass them in as an input"};
  }
  Ref types = Ref::steal(PyList_New(request.num_outputs));
  for (int32_t i = 0; i < request.num_outputs; i++) {
    if (!call.made[i]) throw Failure{"its shape rule did not make output " + std::to_string(i)};
    PyList_SET_ITEM(types.get(), i, type_to_python(*call.made[i]).release());
  }
  return types;
}

}  // namespace

PyObject* operator_infer(PyObject* self, PyObject* arguments) {
  return entry([&] {
    const Operator& op = operator_of(self);
    PyObject *inputs, *count, *attributes;
    int must_repeat = false;
    if (!PyArg_ParseTuple(arguments, "OOO|p", &inputs, &count, &attributes, &must_repeat)) {
      throw PythonError();
    }
    try {
      const Request request(op, inputs, count, attributes);
      if (op.table.infer) return infer(op, request, must_repeat);
    } catch (const Failure& failure) {
      if (failure.status != LZ_NEEDS_VALUES) throw op.failure_at(failure);
    }
    return Ref::share(Py_None);
  });
}

}  // namespace engine
