// How well a classifier does.
#include <algorithm>

#include "common/operator.h"

namespace optim {
namespace {

// Calls body(label, rank) for each example. The best score has rank 0; of equal scores the first
// wins, and NaN comes last.
template <class Body>
void for_each_rank(lz::Call call, Body body) {
  const lz::Tensor scores = call.input(0), labels = call.input(1);
  const int64_t examples = scores.dim(0), classes = scores.dim(1);
  const float* row = scores.data<float>("scores");
  lz::dispatch<int32_t, int64_t>(labels.dtype(), "labels", [&]<class Label>() {
    const Label* label_of = labels.data<Label>("labels");
    for (int64_t example = 0; example < examples; example++, row += classes) {
      const int64_t label = label_of[example];
      LZ_REQUIRE(label >= 0 && label < classes, "label ", label, " (at position ", example,
                 ") is out of range for ", classes, " classes");
      const float own = row[label];
      int64_t rank = 0;
      for (int64_t other = 0; other < label; other++) rank += row[other] >= own;
      for (int64_t other = label + 1; other < classes; other++) rank += row[other] > own;
      body(label, own == own ? rank : INT64_MAX);
    }
  });
}

lz::Tensor checked_scores(lz::Call call) {
  const lz::Tensor scores = call.input(0);
  LZ_REQUIRE(scores.ndim() == 2, "scores must have a row for each example, got ", scores);
  LZ_REQUIRE(call.input(1).size() == scores.dim(0), "scores has ", scores.dim(0),
             " rows but labels is ", call.input(1));
  return scores;
}

void accuracy(lz::Call call) {
  const int64_t examples = checked_scores(call).dim(0), top_k = call.integer("top_k");
  LZ_REQUIRE(top_k > 0, "top_k must be positive, got ", top_k);
  float* share = call.output<float>(0, {});
  int64_t correct = 0;
  for_each_rank(call, [&](int64_t, int64_t rank) { correct += rank < top_k; });
  *share = static_cast<double>(correct) / examples;
}

void multi_class_accuracy(lz::Call call) {
  const int64_t classes = checked_scores(call).dim(1);
  float* accuracies = call.output<float>(0, lz::Shape{classes});
  int32_t* amounts = call.output<int32_t>(1, lz::Shape{classes});
  int64_t* correct = call.scratch<int64_t>(classes);
  std::fill_n(amounts, classes, 0);
  std::fill_n(correct, classes, 0);
  for_each_rank(call, [&](int64_t label, int64_t rank) {
    amounts[label]++;
    correct[label] += rank == 0;
  });
  for (int64_t label = 0; label < classes; label++) {
    accuracies[label] = static_cast<double>(correct[label]) / std::max(amounts[label], 1);
  }
}

}  // namespace

LZ_ARRAY_OP(accuracy, "Accuracy(scores, labels; int top_k=1) -> accuracy",
            "The share of examples whose label has one of the top_k scores.", LZ_FUNCTION(accuracy),
            .gradient = "none");
LZ_ARRAY_OP(multi_class_accuracy, "MultiClassAccuracy(scores, labels) -> accuracies, amounts",
            "The accuracy on each class, and the number of its examples.",
            LZ_FUNCTION(multi_class_accuracy), .gradient = "none");

}  // namespace optim
