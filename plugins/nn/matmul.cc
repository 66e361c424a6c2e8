// Products of two matrices, and of two stacks of matrices.
#include "nn/loops.h"
#include "nn/product.h"

namespace lz::nn {
namespace {

struct Transposes {
  bool a, b;
  explicit Transposes(Call call) : a(call.flag("trans_a")), b(call.flag("trans_b")) {}
};

// The sizes of op(a) * op(b), from those of the matrices as they are stored.
struct Sizes {
  int64_t m, n, k;

  Sizes(Call call, int64_t a_rows, int64_t a_columns, bool transpose_a, int64_t b_rows,
        int64_t b_columns, bool transpose_b) {
    if (transpose_a) std::swap(a_rows, a_columns);
    if (transpose_b) std::swap(b_rows, b_columns);
    LZ_REQUIRE(a_columns == b_rows, transpose_a ? "a transposed has " : "a has ", a_columns,
               " columns but ", transpose_b ? "b transposed has " : "b has ", b_rows,
               " rows (a: ", call.input(0).shape(), ", b: ", call.input(1).shape(), ")");
    m = a_rows, n = b_columns, k = a_columns;
  }
};

class MatMul {
 public:
  explicit MatMul(Call call)
      : transpose_(call), axis_a_(call.integer("axis_a")), axis_b_(call.integer("axis_b")) {}

  void run(Call call) const {
    const Tensor a = call.input(0), b = call.input(1);
    const int axis_a = a.axis(axis_a_), axis_b = b.axis(axis_b_);
    const Sizes sizes(call, a.size_before(axis_a), a.size_from(axis_a), transpose_.a,
                      b.size_before(axis_b), b.size_from(axis_b), transpose_.b);
    Shape shape{sizes.m, sizes.n};
    if (call.num_inputs() == 3) {
      const Tensor like = call.input(2);
      int64_t count;
      LZ_REQUIRE(!__builtin_mul_overflow(sizes.m, sizes.n, &count) && count == like.size(),
                 "a product of shape ", Dims(shape), " cannot take the shape ", like.shape());
      shape = like.shape();
    }
    dispatch_real(a, "a", [&]<class T>() {
      multiply(call, Product<T>{sizes.m, sizes.n, sizes.k, a.data<T>("a"), transpose_.a,
                                b.data<T>("b"), transpose_.b, call.output<T>(0, shape)});
    });
  }

 private:
  Transposes transpose_;
  int64_t axis_a_, axis_b_;
};

// Adds the product that gives the gradient of one operand from y.grad and the other operand.
void add_operand_gradient(Call call, bool of_a, bool batched) {
  const Transposes transpose(call);
  const char* self = of_a ? "a" : "b";
  const char* other = of_a ? "b" : "a";
  const bool self_transposed = of_a ? transpose.a : transpose.b;
  const bool other_transposed = of_a ? transpose.b : transpose.a;
  const bool other_first = of_a == self_transposed;
  const bool transpose_other = other_transposed == self_transposed;

  std::string attributes;
  const auto add = [&](const char* name, int64_t value) {
    attributes += join({attributes.empty() ? "" : ", ", name, "=", value});
  };
  if (other_first ? transpose_other : self_transposed) add("trans_a", 1);
  if (other_first ? self_transposed : transpose_other) add("trans_b", 1);
  if (!batched) add(other_first ? "axis_a" : "axis_b", call.integer(of_a ? "axis_b" : "axis_a"));
  call.add_gradient({batched ? "BatchMatMul(" : "MatMul(", other_first ? other : "y.grad", ", ",
                     other_first ? "y.grad" : other, batched ? "" : ", ", batched ? "" : self, "; ",
                     attributes, ") -> ", self, ".grad"});
}

void choose_matmul_gradient(Call call) {
  add_operand_gradient(call, true, false);
  add_operand_gradient(call, false, false);
}

// How two stacks of matrices pair up. A vector is one row of a, or one column of b.
struct Stacks {
  Tensor a, b;
  bool transpose_a, transpose_b;
  Sizes sizes;
  Shape batch, shape;

  Stacks(Call call, Transposes transpose, bool broadcast)
      : a(with_axes(call.input(0), "a")),
        b(with_axes(call.input(1), "b")),
        transpose_a(transpose.a && a.ndim() > 1),
        transpose_b(transpose.b || b.ndim() == 1),
        sizes(call, from_end(a, 2), from_end(a, 1), transpose_a, from_end(b, 2), from_end(b, 1),
              transpose_b) {
    const bool has_vector = a.ndim() == 1 || b.ndim() == 1;
    for (int position = std::max(a.ndim(), b.ndim()); position > 2; position--) {
      const int64_t in_a = from_end(a, position), in_b = from_end(b, position);
      LZ_REQUIRE(in_a == in_b || in_a == 1 || in_b == 1, "the leading axes of a ", a.shape(),
                 " and b ", b.shape(), " do not match");
      LZ_REQUIRE(in_a == in_b || broadcast || has_vector, "the leading axes of a ", a.shape(),
                 " and b ", b.shape(), " differ, which needs broadcast=1");
      batch.push_back(in_a == 1 ? in_b : in_a);
    }
    shape = batch;
    if (a.ndim() > 1) shape.push_back(sizes.m);
    if (b.ndim() > 1 || a.ndim() == 1) shape.push_back(sizes.n);
  }

  // Calls body with the offsets of each matrix of a, b and y. y exists, and is not empty.
  template <class Body>
  void for_each(Body body) const {
    int64_t count = 1;
    for (int64_t dim : batch) count *= dim;
    for (int64_t index = 0; index < count; index++) {
      body(place_in(a, index) * sizes.m * sizes.k, place_in(b, index) * sizes.k * sizes.n,
           index * sizes.m * sizes.n);
    }
  }

 private:
  static Tensor with_axes(Tensor tensor, const char* name) {
    LZ_REQUIRE(tensor.ndim() > 0, name, " must have at least one axis");
    return tensor;
  }

  static int64_t from_end(Tensor tensor, int position) {
    return position <= tensor.ndim() ? tensor.dim(tensor.ndim() - position) : 1;
  }

  int64_t place_in(Tensor stack, int64_t index) const {
    int64_t place = 0, stride = 1;
    for (int axis = batch.size() - 1; axis >= 0; index /= batch[axis--]) {
      const int64_t dim = from_end(stack, batch.size() - axis + 2);
      if (dim > 1) place += index % dim * stride;
      stride *= dim;
    }
    return place;
  }
};

struct BatchMatMul {
  Transposes transpose;
  bool broadcast;

  explicit BatchMatMul(Call call) : transpose(call), broadcast(call.flag("broadcast")) {}

  void run(Call call) const {
    const Stacks s(call, transpose, broadcast);
    dispatch_real(s.a, "a", [&]<class T>() {
      const T *a = s.a.data<T>("a"), *b = s.b.data<T>("b");
      const MutableTensor y = call.output(0, s.a.dtype(), s.shape);
      if (y.size() == 0) return;
      s.for_each([&](int64_t in_a, int64_t in_b, int64_t in_y) {
        multiply(call, Product<T>{s.sizes.m, s.sizes.n, s.sizes.k, a + in_a, s.transpose_a,
                                  b + in_b, s.transpose_b, y.data<T>() + in_y});
      });
    });
  }
};

struct BatchMatMulGradient : BatchMatMul {
  using BatchMatMul::BatchMatMul;

  void run(Call call) const {
    const Stacks s(call, transpose, broadcast);
    const int64_t m = s.sizes.m, n = s.sizes.n, k = s.sizes.k;
    dispatch_real(s.a, "a", [&]<class T>() {
      const T *a = s.a.data<T>("a"), *b = s.b.data<T>("b");
      const T* y_grad = data_shaped<T>(call.input(2), "y_grad", s.shape);
      T *a_grad = call.output<T>(0, s.a.shape()), *b_grad = call.output<T>(1, s.b.shape());
      std::fill_n(a_grad, s.a.size(), T{0});
      std::fill_n(b_grad, s.b.size(), T{0});
      if (call.input(2).size() == 0) return;
      const auto add = [&](Product<T> p, bool transposed) {
        if (transposed) p = {p.n, p.m, p.k, p.b, !p.transpose_b, p.a, !p.transpose_a, p.c};
        p.accumulate = true;
        multiply(call, p);
      };
      s.for_each([&](int64_t in_a, int64_t in_b, int64_t in_y) {
        add({m, k, n, y_grad + in_y, false, b + in_b, !s.transpose_b, a_grad + in_a},
            s.transpose_a);
        add({k, n, m, a + in_a, !s.transpose_a, y_grad + in_y, false, b_grad + in_b},
            s.transpose_b);
      });
    });
  }
};

void choose_batch_gradient(Call call) {
  if (call.flag("broadcast")) {
    return call.add_gradient({"BatchMatMulGradient(a, b, y.grad) -> a.grad, b.grad"});
  }
  add_operand_gradient(call, true, true);
  add_operand_gradient(call, false, true);
}

}  // namespace

LZ_ARRAY_OP(mat_mul,
            "MatMul(a, b, like?; bool trans_a=false, bool trans_b=false, int axis_a=1, "
            "int axis_b=1) -> y",
            "The product of a and b, each flattened to a matrix at its axis and then perhaps "
            "transposed. y takes the shape of like, if that is given.",
            LZ_CLASS(MatMul), LZ_CHOOSE_GRADIENT(choose_matmul_gradient));

#define BATCH_ATTRIBUTES "; bool trans_a=false, bool trans_b=false, bool broadcast=false"

LZ_ARRAY_OP(batch_mat_mul, "BatchMatMul(a, b" BATCH_ATTRIBUTES ") -> y",
            "The products of the matrices in the last two axes. With broadcast, the other axes "
            "follow NumPy's matmul.",
            LZ_CLASS(BatchMatMul), LZ_CHOOSE_GRADIENT(choose_batch_gradient));
LZ_ARRAY_OP(batch_mat_mul_gradient,
            "BatchMatMulGradient(a, b, y_grad" BATCH_ATTRIBUTES ") -> a_grad, b_grad",
            "The gradient of BatchMatMul, summed over the axes that were broadcast.",
            LZ_CLASS(BatchMatMulGradient));

}  // namespace lz::nn
