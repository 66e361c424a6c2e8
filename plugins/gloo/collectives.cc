// The collective operators. Input 0 is the world, and output i belongs to input i + 1.
//
// Each checks its inputs only after the roll call. A rank that refused them earlier would leave the
// others waiting, and its next collective would be taken for this one.
#include "common/shape_rules.h"
#include "gloo/arithmetic.h"
#include "gloo/world.h"

namespace lz::collective {
namespace {

using Turn = World::Turn;

World& world_of(Call call) { return resource<World>(call, call.input(0)); }

Intent intent_for(Kind kind, Call call, int tensors) {
  Intent intent{.kind = kind};
  for (int i = 1; i <= tensors; i++) {
    intent.include(call.input(i).dtype(), call.input(i).size());
    // An axis of length 1 moves no element, so a scalar goes with an array of one.
    for (const int64_t length : call.input(i).shape()) {
      if (length != 1) intent.include(length);
    }
  }
  intent.include(call.num_outputs());
  return intent;
}

void require_plain(Tensor tensor) {
  LZ_REQUIRE(tensor.is_plain(), "only numbers can be sent, got ", tensor);
}

void require_floating(Tensor tensor) {
  LZ_REQUIRE(tensor.dtype().code == LZ_CODE_FLOAT,
             "only floating-point tensors can be averaged, got ", tensor);
}

void require_alike(Call call, int tensors) {
  const Tensor first = call.input(1);
  require_plain(first);
  for (int i = 2; i <= tensors; i++) {
    const Tensor other = call.input(i);
    LZ_REQUIRE(lz_same_dtype(first.dtype(), other.dtype()) && first.size() == other.size(),
               "the tensors must have one dtype and size, got ", first, " and ", other);
  }
}

void require_outputs(Call call, bool all) {
  const int tensors = call.num_inputs() - 1;
  LZ_REQUIRE(all ? call.num_outputs() == tensors : call.num_outputs() <= tensors, "there are ",
             call.num_outputs(), " outputs for ", tensors, " tensors");
}

// An output that starts as its input: the same memory, unless another input has that too.
MutableTensor take(Call call, int output) {
  const Tensor input = call.input(output + 1);
  for (int other = 1; other < call.num_inputs(); other++) {
    if (other != output + 1 && call.input(other).raw() == input.raw()) {
      const MutableTensor copy = call.output(output, input.dtype(), input.shape());
      std::memcpy(copy.raw(), input.raw(), input.bytes());
      return copy;
    }
  }
  return call.update(output, output + 1);
}

MutableTensor sum_locally(Call call, int tensors) {
  const MutableTensor total = take(call, 0);
  for (int i = 2; i <= tensors; i++) accumulate(total, call.input(i));
  return total;
}

void copy_to_others(Call call, int tensors, Tensor first, size_t bytes) {
  for (int i = 1; i < std::min(tensors, call.num_outputs()); i++) {
    std::memcpy(take(call, i).raw(), first.raw(), bytes);
  }
}

// Runs body(dtype, data, count) over every tensor, in place. Neighbours of one dtype that are small
// travel together, since copying them costs less than an exchange for each.
template <class Body>
void for_each_bucket(Call call, Body body) {
  constexpr size_t kLargestPacked = 64 << 10, kBucketBytes = 1 << 20;
  std::vector<MutableTensor> packed;
  size_t packed_bytes = 0;
  char* bucket = nullptr;
  const auto flush = [&] {
    if (packed.empty()) return;
    body(packed[0].dtype(), bucket, packed_bytes / packed[0].item_bytes());
    const char* next = bucket;
    for (const MutableTensor& tensor : packed) {
      std::memcpy(tensor.raw(), next, tensor.bytes());
      next += tensor.bytes();
    }
    packed.clear();
    packed_bytes = 0;
  };
  for (int i = 0; i < call.num_outputs(); i++) {
    const MutableTensor tensor = take(call, i);
    if (tensor.bytes() > kLargestPacked) {
      body(tensor.dtype(), tensor.raw(), tensor.size());
      continue;
    }
    if (!bucket)
      bucket = call.scratch<char>(std::min(kBucketBytes, kLargestPacked * call.num_outputs()));
    if (!packed.empty() && (!lz_same_dtype(packed[0].dtype(), tensor.dtype()) ||
                            packed_bytes + tensor.bytes() > kBucketBytes)) {
      flush();
    }
    std::memcpy(bucket + packed_bytes, tensor.raw(), tensor.bytes());
    packed_bytes += tensor.bytes();
    packed.push_back(tensor);
  }
  flush();
}

void run_barrier(Call call) { Turn(call, world_of(call)).agree({.kind = Kind::kBarrier}); }

void run_broadcast(Call call) {
  const int tensors = call.num_inputs() - 1;
  const int64_t root = call.integer("root");
  const bool each = call.flag("each");
  World& world = world_of(call);
  Turn turn(call, world);
  Intent intent = intent_for(Kind::kBroadcast, call, tensors);
  intent.root = static_cast<int32_t>(root);
  intent.include(root);
  intent.include(each);
  turn.agree(intent);

  LZ_REQUIRE(root >= 0 && root < world.size(), "root must be from 0 to ", world.size() - 1,
             ", got ", root);
  require_outputs(call, each);
  for (int i = 1; i <= tensors; i++) require_plain(call.input(i));
  if (!each) require_alike(call, tensors);
  turn.exchange([&](Algorithms& algorithms) {
    if (each) {
      return for_each_bucket(call, [&](LzDType dtype, char* data, int64_t count) {
        algorithms.broadcast(data, count * (dtype.bits / 8), intent.root);
      });
    }
    const MutableTensor first = take(call, 0);
    algorithms.broadcast(first.raw(), first.bytes(), intent.root);
    copy_to_others(call, tensors, first, first.bytes());
  });
}

void run_allreduce(Call call) {
  const int tensors = call.num_inputs() - 1;
  const bool each = call.flag("each"), average = call.flag("average");
  World& world = world_of(call);
  Turn turn(call, world);
  Intent intent = intent_for(Kind::kAllreduce, call, tensors);
  intent.include(2 * each + average);
  turn.agree(intent);

  require_outputs(call, each);
  for (int i = 1; i <= tensors; i++) {
    require_summable(call.input(i).dtype());
    if (average) require_floating(call.input(i));
  }
  if (!each) require_alike(call, tensors);
  turn.exchange([&](Algorithms& algorithms) {
    const auto reduce = [&](LzDType dtype, char* data, int64_t count) {
      // Dividing first keeps float16 from overflowing on the way to a mean that it can hold.
      if (average) divide(dtype, data, count, world.size() * (each ? 1 : tensors));
      algorithms.allreduce(dtype, data, count);
    };
    if (each) return for_each_bucket(call, reduce);
    const MutableTensor total = sum_locally(call, tensors);
    reduce(total.dtype(), total.raw(), total.size());
    copy_to_others(call, tensors, total, total.bytes());
  });
}

// Empty if they are not integers.
std::vector<int64_t> read_counts(Tensor counts) {
  if (counts.is<int32_t>()) {
    return {counts.data<int32_t>("counts"), counts.data<int32_t>("counts") + counts.size()};
  }
  if (counts.is<int64_t>()) {
    return {counts.data<int64_t>("counts"), counts.data<int64_t>("counts") + counts.size()};
  }
  return {};
}

// Gloo's own reduce-scatter cannot be cut into pieces that fit the window, so this sums all that
// the counts cover and keeps this rank's part.
void run_reduce_scatter(Call call) {
  const int tensors = call.num_inputs() - 2;
  const Tensor counts_input = call.input(tensors + 1);
  const std::vector<int64_t> counts = read_counts(counts_input);
  World& world = world_of(call);
  Turn turn(call, world);
  Intent intent = intent_for(Kind::kReduceScatter, call, tensors);
  for (const int64_t count : counts) intent.include(count);
  turn.agree(intent);

  LZ_REQUIRE(std::ssize(counts) == world.size(), "the last input must hold ", world.size(),
             " integers, one count for each rank, got ", counts_input);
  require_outputs(call, false);
  require_alike(call, tensors);
  require_summable(call.input(1).dtype());
  int64_t start = 0, covered = 0;
  for (int rank = 0; rank < world.size(); rank++) {
    LZ_REQUIRE(counts[rank] >= 0 && counts[rank] <= call.input(1).size() - covered, "the counts ",
               Dims(counts), " must not be negative, nor add up to more than the ",
               call.input(1).size(), " elements");
    if (rank == world.rank()) start = covered;
    covered += counts[rank];
  }
  turn.exchange([&](Algorithms& algorithms) {
    const MutableTensor total = sum_locally(call, tensors);
    algorithms.allreduce(total.dtype(), total.raw(), covered);
    const size_t own_bytes = counts[world.rank()] * total.item_bytes();
    std::memmove(total.raw(), total.raw() + start * total.item_bytes(), own_bytes);
    copy_to_others(call, tensors, total, own_bytes);
    if (call.num_outputs() > tensors) take(call, tensors);
  });
}

void run_allgather(Call call) {
  const int tensors = call.num_inputs() - 1;
  World& world = world_of(call);
  Turn turn(call, world);
  turn.agree(intent_for(Kind::kAllgather, call, tensors));

  require_alike(call, tensors);
  turn.exchange([&](Algorithms& algorithms) {
    const Tensor first = call.input(1);
    char* gathered =
        call.output(0, first.dtype(), Shape{first.size() * tensors * world.size()}).raw();
    for (int i = 0; i < tensors; i++) {
      algorithms.allgather(call.input(i + 1).raw(), first.bytes(), gathered + i * first.bytes(),
                           tensors * first.bytes());
    }
  });
}

void run_all_concat(Call call) {
  const Tensor x = call.input(1);
  const bool average = call.flag("average");
  World& world = world_of(call);
  Turn turn(call, world);
  Intent intent{.kind = Kind::kAllConcat, .own_count = x.ndim() ? x.dim(0) : 0};
  intent.include(x.dtype(), x.size_from(1));
  intent.include(x.ndim());
  intent.include(average);
  for (int axis = 1; axis < x.ndim(); axis++) intent.include(x.dim(axis));
  turn.agree(intent);

  require_plain(x);
  if (average) require_floating(x);
  LZ_REQUIRE(x.ndim() > 0, "x must have at least one axis");
  turn.exchange([&](Algorithms& algorithms) {
    Shape shape(x.shape());
    shape[0] = 0;
    bool even = true;
    for (int rank = 0; rank < world.size(); rank++) {
      shape[0] += turn.count_of(rank);
      even &= turn.count_of(rank) == x.dim(0);
    }
    const MutableTensor joined = call.output(0, x.dtype(), shape);
    char* next = joined.raw();
    if (even) algorithms.allgather(x.raw(), x.bytes(), next, x.bytes());
    for (int rank = 0; rank < world.size() && !even; rank++) {
      const int64_t bytes = turn.count_of(rank) * x.size_from(1) * x.item_bytes();
      if (rank == world.rank()) std::memcpy(next, x.raw(), bytes);
      algorithms.broadcast(next, bytes, rank);
      next += bytes;
    }
    if (average) divide(x.dtype(), joined.raw(), joined.size(), world.size());
  });
}

}  // namespace
}  // namespace lz::collective

LZ_OPERATOR(barrier, "Barrier[GLOO](world) -> untouched...", "Returns once all ranks have arrived.",
            LZ_FUNCTION(lz::collective::run_barrier), .flags = LZ_MAY_BLOCK | LZ_MAY_SKIP_OUTPUTS);
LZ_OPERATOR(broadcast,
            "Broadcast[GLOO](world, x, more...; int root=0, bool each=false) -> y, more_y...",
            "Every output becomes the root's x or, with each, the root's matching tensor.",
            LZ_FUNCTION(lz::collective::run_broadcast), .flags = LZ_MAY_BLOCK,
            .infer = lz::like_inputs_after_first);
LZ_OPERATOR(
    allreduce,
    "Allreduce[GLOO](world, x, more...; bool each=false, bool average=false) -> y, more_y...",
    "Every output becomes the sum over all ranks: of all tensors or, with each, of its own.",
    LZ_FUNCTION(lz::collective::run_allreduce), .flags = LZ_MAY_BLOCK,
    .infer = lz::like_inputs_after_first);
LZ_OPERATOR(
    reduce_scatter, "ReduceScatter[GLOO](world, x, next, more...) -> y, more_y...",
    "Cuts Allreduce's sum by the counts in the last input. A rank's piece starts its outputs.",
    LZ_FUNCTION(lz::collective::run_reduce_scatter), .flags = LZ_MAY_BLOCK,
    .infer = lz::like_inputs_after_first);
LZ_OPERATOR(allgather, "Allgather[GLOO](world, x, more...) -> gathered",
            "One flat tensor: the tensors of rank 0 in order, then those of rank 1, and so on.",
            LZ_FUNCTION(lz::collective::run_allgather), .flags = LZ_MAY_BLOCK);
LZ_OPERATOR(all_concat, "AllConcat[GLOO](world, x; bool average=false) -> joined",
            "Joins the x of all ranks along the first axis, whose length may differ between them. "
            "average divides by the number of ranks.",
            LZ_FUNCTION(lz::collective::run_all_concat), .flags = LZ_MAY_BLOCK);
