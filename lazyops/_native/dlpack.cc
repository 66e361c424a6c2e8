#include "dlpack.h"

#include <cstring>

#include "convert.h"
#include "single_call.h"

namespace engine {
namespace {

constexpr char kUnconsumed[] = "dltensor";

// DLPack's DLManagedTensor.
struct ManagedTensor {
  LzTensor tensor;
  void* context;
  void (*deleter)(ManagedTensor*);
};

bool is_row_major(const LzTensor& tensor) {
  int64_t expected = 1;
  for (int32_t axis = tensor.ndim - 1; tensor.strides && axis >= 0; axis--) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != expected) return false;
    expected *= tensor.shape[axis];
  }
  return true;
}

void gather_elements(const LzTensor& from, const char* data, Value& to) {
  const int64_t item = from.dtype.bits / 8;
  for (int64_t i = 0; i < to.size; i++) {
    int64_t offset = from.strides ? 0 : i;
    for (int64_t axis = from.ndim - 1, rest = i; from.strides && axis >= 0; axis--) {
      offset += rest % from.shape[axis] * from.strides[axis];
      rest /= from.shape[axis];
    }
    std::memcpy(static_cast<char*>(to.data) + i * item, data + offset * item, item);
  }
}

// Copies only a tensor that has gaps or is not aligned.
void open_capsule(Value& value, PyObject* capsule) {
  const auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule, kUnconsumed));
  if (!managed) throw PythonError();
  const LzTensor& given = managed->tensor;
  if (given.device.type != LZ_DEVICE_CPU) {
    throw Failure{"a tensor is not on the CPU (DLPack device type " +
                  std::to_string(given.device.type) + ")"};
  }
  if (given.dtype.code > LZ_CODE_BOOL || given.dtype.code == LZ_CODE_RESOURCE) {
    throw Failure{"the dtype with " + std::to_string(given.dtype.bits) +
                  " bits and DLPack's code " + std::to_string(given.dtype.code) +
                  " is not supported"};
  }
  char* data = static_cast<char*>(given.data) + given.byte_offset;
  const size_t alignment = std::max(given.dtype.bits / 8, 1);
  if (lz_size(&given) == 0 ||
      (is_row_major(given) && reinterpret_cast<uintptr_t>(data) % alignment == 0)) {
    return value.borrow_checked(given.dtype, given.ndim, given.shape, data);
  }
  value.reset(given.dtype, given.ndim, given.shape);
  gather_elements(given, data, value);
}

Ref to_capsule(std::unique_ptr<Value> value) {
  if (!value->is_plain()) throw Failure{"it made " + value->describe() + ", which is not numbers"};
  const auto deleter = [](ManagedTensor* self) {
    delete static_cast<Value*>(self->context);
    delete self;
  };
  auto managed = std::make_unique<ManagedTensor>(ManagedTensor{*value, value.get(), deleter});
  // Whoever takes the tensor renames the capsule, and calls the deleter in their own time.
  Ref capsule = Ref::steal(PyCapsule_New(managed.get(), kUnconsumed, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, kUnconsumed)) return;
    auto* unused = static_cast<ManagedTensor*>(PyCapsule_GetPointer(self, kUnconsumed));
    unused->deleter(unused);
  }));
  static_cast<void>(value.release());
  static_cast<void>(managed.release());
  return capsule;
}

class DlpackCall final : public SingleCall {
 public:
  explicit DlpackCall(std::unique_ptr<Value>* made) : made_(made) {}

  Value* output(int32_t index, LzDType dtype, int32_t ndim, const int64_t* shape) override {
    return (made_[index] = std::make_unique<Value>(dtype, ndim, shape)).get();
  }
  void give_output(int32_t index, std::unique_ptr<Value> value) override {
    made_[index] = std::move(value);
  }

 private:
  std::unique_ptr<Value>* made_;
};

Ref call_on_capsules(const Operator& op, const Request& request) {
  ShortArray<Value, 4> values(request.num_inputs);
  ShortArray<const LzTensor*, 4> inputs(request.num_inputs);
  for (int32_t i = 0; i < request.num_inputs; i++) {
    open_capsule(values[i], request.input(i));
    inputs[i] = &values[i];
  }
  ShortArray<std::unique_ptr<Value>, 4> made(request.num_outputs);
  DlpackCall(made.data())
      .perform(op, op.table.run, request.attributes, inputs.data(), request.num_inputs,
               request.num_outputs);
  Ref capsules = Ref::steal(PyList_New(request.num_outputs));
  for (int32_t i = 0; i < request.num_outputs; i++) {
    if (!made[i]) throw Failure{"it did not make output " + std::to_string(i)};
    PyList_SET_ITEM(capsules.get(), i, to_capsule(std::move(made[i])).release());
  }
  return capsules;
}

}  // namespace

PyObject* operator_call_dlpack(PyObject* self, PyObject* arguments) {
  return entry([&] {
    const Operator& op = operator_of(self);
    PyObject *inputs, *count, *attributes;
    if (!PyArg_UnpackTuple(arguments, "call_dlpack", 3, 3, &inputs, &count, &attributes)) {
      throw PythonError();
    }
    need_numpy();  // For its BLAS.
    try {
      return call_on_capsules(op, Request(op, inputs, count, attributes));
    } catch (const Failure& failure) {
      throw op.failure_at(failure);
    }
  });
}

PyObject* copy_from_dlpack(PyObject*, PyObject* capsule) {
  return entry([&] {
    need_numpy();
    Value value;
    open_capsule(value, capsule);
    return copy_to_python(value);
  });
}

}  // namespace engine
