// What dense and sparse updates share: checking their inputs and walking over the parameter.
// All checks happen before the first write, so a refused update changes nothing.
#pragma once

#include "optim/loops.h"

namespace optim {

inline int64_t read_iteration(lz::Tensor tensor) {
  const int64_t iteration = tensor.scalar<int64_t>("iter");
  LZ_REQUIRE(iteration >= 0 && iteration < INT64_MAX, "iter is out of range: ", iteration);
  return iteration;
}

// Checked indices into the first axis of a table.
class Rows {
 public:
  Rows() = default;

  [[gnu::noinline]] Rows(lz::Call call, lz::Tensor table, lz::Tensor indices)
      : count_(indices.size()) {
    LZ_REQUIRE(table.ndim() >= 1, "a sparse update needs a tensor with rows, got ", table);
    width_ = table.size_from(1);
    const int64_t limit = table.dim(0);
    lz::dispatch<int32_t, int64_t>(indices.dtype(), "indices", [&]<class Index>() {
      if (!indices.has_data()) return;
      // A copy stays valid even where a net names the indices as an output too.
      rows_ = call.scratch<int64_t>(count_);
      std::copy_n(indices.data<Index>("indices"), count_, rows_);
    });
    for (int64_t entry = 0; rows_ && entry < count_; entry++) {
      LZ_REQUIRE(rows_[entry] >= 0 && rows_[entry] < limit, "index ", rows_[entry],
                 " (at position ", entry, ") is out of range for ", limit, " rows");
    }
  }

  int64_t count() const { return count_; }
  int64_t width() const { return width_; }
  int64_t operator[](int64_t entry) const { return rows_[entry]; }

  void require_one_row_each(lz::Tensor values, const char* name) const {
    int64_t size;
    LZ_REQUIRE(!__builtin_mul_overflow(count_, width_, &size) && values.size() == size, name,
               " must have ", count_, " rows of ", width_, " elements, one for each index, got ",
               values);
  }

 private:
  int64_t count_ = 0, width_ = 0;
  int64_t* rows_ = nullptr;
};

// A run of elements: where it starts in the parameter and in the gradient. `row` is only for
// sparse updates.
struct Span {
  int64_t at, from, count, row;
};

// The positions of an operator's inputs. A dense update has no indices.
struct Inputs {
  int param, grad, indices = -1;
};

// The usual order: the parameter, its states, the indices if it is sparse, then the gradient.
constexpr Inputs after_states(int states, bool sparse) {
  return sparse ? Inputs{0, states + 2, states + 1} : Inputs{0, states + 1};
}

class Update {
 public:
  Update(lz::Call call, Inputs inputs)
      : call_(call), inputs_(inputs), param_(call.input(inputs.param)) {
    const lz::Tensor gradient = call.input(inputs.grad);
    grad = gradient.data<float>("grad");
    size = gradient.size();
    param_size_ = param_.size();
    if (is_sparse()) {
      rows_ = Rows(call, param_, call.input(inputs.indices));
      rows_.require_one_row_each(gradient, "grad");
    } else {
      LZ_REQUIRE(size == param_size_, "grad must be as large as the parameter (", param_, "), got ",
                 gradient);
    }
  }

  const float* grad;
  int64_t size;  // Of the gradient.

  bool is_sparse() const { return inputs_.indices >= 0; }

  // The parameter, or state with `per_element` values for each of its elements.
  float* state(int output, int input, const char* name, int per_element = 1) {
    const lz::Tensor given = call_.input(input);
    LZ_REQUIRE(given.size() == param_size_ * per_element, name, " must have ",
               param_size_ * per_element, " elements for the parameter (", param_, "), got ",
               given);
    given.data<float>(name);
    float* values = call_.update(output, input).data<float>();
    if (per_element == 1 && num_tables_ < kMostTables) tables_[num_tables_++] = values;
    return values;
  }
  float* state(int index, const char* name) { return state(index, index, name); }

  template <class T>
  const T* per_row(int input, const char* name) const {
    const lz::Tensor given = call_.input(input);
    LZ_REQUIRE(given.size() == param_.dim(0), name, " must have one element for each of the ",
               param_.dim(0), " rows, got ", given);
    return given.data<T>(name);
  }
  template <class T>
  T* row_state(int index, const char* name) const {
    per_row<T>(index, name);
    return call_.update(index, index).data<T>();
  }

  float* sized_state(int index, const char* name, int64_t count) const {
    const lz::Tensor given = call_.input(index);
    LZ_REQUIRE(given.size() == count, name, " must have size ", count, ", got ", given);
    given.data<float>(name);
    return call_.update(index, index).data<float>();
  }

  // An optional output of the gradient's shape, or null.
  float* report(int output) const {
    if (output >= call_.num_outputs()) return nullptr;
    return call_.output<float>(output, call_.input(inputs_.grad).shape());
  }

  // In the usual order, the rate and then the iteration follow the gradient.
  float rate() const { return call_.input(inputs_.grad + 1).scalar<float>("lr"); }
  int64_t iteration() const { return read_iteration(call_.input(inputs_.grad + 2)); }

  // Sparse entries go one after another, so a repeated index is updated twice.
  template <class Body>
  void for_spans(Body body) const {
    const auto walk = [&](int64_t begin, int64_t end) {
      vectorised([&] {
        for (int64_t entry = 0, count = is_sparse() ? rows_.count() : 1; entry < count; entry++) {
          body(is_sparse() ? span_of(entry) : Span{begin, begin, end - begin, 0});
        }
      });
    };
    is_sparse() ? walk(0, 0) : call_.parallel_for(size, kGrain, walk);
  }

  // Calls body(i, j) for each element i of the parameter that has a gradient, at j.
  template <class Body>
  void for_elements(Body body) const {
    for_spans([&](Span span) { for_elements(span, body); });
  }
  template <class Body>
  static void for_elements(Span span, Body body) {
    for_each(span.count, [=](int64_t k) { body(span.at + k, span.from + k); });
  }

 private:
  static constexpr int64_t kGrain = 1 << 15;
  static constexpr int64_t kLookAhead = 8;
  static constexpr int64_t kLine = 64 / sizeof(float);
  static constexpr int kMostTables = 3;

  Span span_of(int64_t entry) const {
    const int64_t width = rows_.width();
    // Rows of a large table are cache misses that the CPU cannot foresee.
    if (width >= kLine && entry + kLookAhead < rows_.count()) {
      for (int table = 0; table < num_tables_; table++) {
        const float* row = tables_[table] + rows_[entry + kLookAhead] * width;
        for (int64_t k = 0; k < std::min(width, 4 * kLine); k += kLine) __builtin_prefetch(row + k);
      }
    }
    return {rows_[entry] * width, entry * width, width, rows_[entry]};
  }

  lz::Call call_;
  Inputs inputs_;
  lz::Tensor param_;
  int64_t param_size_;
  Rows rows_;
  const float* tables_[kMostTables];
  int num_tables_ = 0;
};

// An operator class with a method for each of its variants.
template <class Operator, void (Operator::*method)(lz::Call) const>
struct Variant : Operator {
  using Operator::Operator;
  void run(lz::Call call) const {
    auto chosen = method;  // GCC 12 warns wrongly about aliasing if the constant is called.
    (this->*chosen)(call);
  }
};

}  // namespace optim

#define OPTIM_METHOD(Operator, method) LZ_CLASS(optim::Variant<Operator, &Operator::method>)
