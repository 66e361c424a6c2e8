// Reading a dataset, in order or at random.
#include <algorithm>
#include <mutex>
#include <numeric>

#include "common/resource.h"
#include "common/shape_rules.h"
#include "data/tree.h"

namespace {

using namespace lz;

// The host is never called with `mutex` held: it may wait for a thread that waits for the mutex.
struct Cursor {
  static constexpr const char* kTypeName = "std::unique_ptr<TreeCursor>";

  explicit Cursor(Tree fields) : tree(std::move(fields)) {}

  Position current() {
    const std::lock_guard lock(mutex);
    return position;
  }

  Saved save(Call call) {
    std::string names;
    for (const std::string& name : tree.names()) {
      LZ_REQUIRE(name.find(' ') == name.npos, "a cursor cannot be saved with the field '", name,
                 "': the format has no way to hold a space");
      names += name + ' ';
    }
    Saved saved{.content = call.new_bytes(names), .tensor = {}};
    if (const Position rows = current(); !rows.empty()) {
      saved.tensor = call.new_tensor(LZ_INT64, Shape{static_cast<int64_t>(rows.size())});
      std::copy(rows.begin(), rows.end(), saved.tensor.data<int64_t>());
    }
    return saved;
  }

  static std::unique_ptr<Cursor> restore(Call, const LzSavedResource& saved) {
    std::vector<std::string> names;
    std::string_view rest = saved.content ? Tensor(saved.content).string(0) : "";
    while (!rest.empty()) {
      names.emplace_back(rest.substr(0, rest.find(' ')));
      rest.remove_prefix(std::min(rest.size(), names.back().size() + 1));
    }
    auto cursor = std::make_unique<Cursor>(Tree(std::move(names)));
    if (saved.tensor) {
      const Tensor rows(saved.tensor);
      const int64_t* first = rows.data<int64_t>("the position of a saved cursor");
      cursor->position.assign(first, first + rows.size());
      for (int64_t row : cursor->position) LZ_REQUIRE(row >= 0, "a saved cursor is at row ", row);
    }
    return cursor;
  }

  const Tree tree;
  std::mutex mutex;
  // Empty at the start. A random read keeps only the number of indices that it has used.
  Position position;
};

Cursor& cursor_of(Call call) { return resource<Cursor>(call, call.input(0)); }

int64_t positive(Call call, const char* name) {
  const int64_t value = call.integer(name);
  LZ_REQUIRE(value > 0, name, " must be positive, got ", value);
  return value;
}

void create_tree_cursor(Call call) {
  output_resource(call, 0, std::make_unique<Cursor>(Tree(call)));
}

void reset_cursor(Call call) {
  Cursor& cursor = cursor_of(call);
  const std::lock_guard lock(cursor.mutex);
  cursor.position.clear();
}

void get_cursor_offset(Call call) {
  const Position rows = cursor_of(call).current();
  int32_t* offsets = call.output<int32_t>(0, Shape{static_cast<int64_t>(rows.size())});
  for (int64_t row : rows) {
    LZ_REQUIRE(row <= INT32_MAX, "row ", row, " does not fit in int32");
    *offsets++ = static_cast<int32_t>(row);
  }
}

struct ReadNextBatch {
  explicit ReadNextBatch(Call call)
      : batch_size(positive(call, "batch_size")),
        only_whole(call.flag("enforce_batch_size")),
        loop_over(call.flag("loop_over")) {}

  void run(Call call) {
    Cursor& cursor = cursor_of(call);
    const Fields fields(cursor.tree, call, 1);
    {
      const std::lock_guard lock(cursor.mutex);
      if (cursor.position.empty()) cursor.position.resize(cursor.tree.num_levels());
      LZ_REQUIRE(std::ssize(cursor.position) == cursor.tree.num_levels(),
                 "the cursor was used for random reads: reset it first");
      begin = end = cursor.position;
      LZ_REQUIRE(begin[0] <= fields.end()[0], "the cursor is at row ", begin[0],
                 " of a dataset that has ", fields.end()[0]);
      if (loop_over && fields.end()[0] - begin[0] < (only_whole ? batch_size : 1)) {
        begin = end = Position(cursor.tree.num_levels());
      }
      fields.advance(end, std::min(batch_size, fields.end()[0] - begin[0]));
      cursor.position = end;
    }
    const std::pair<const int64_t*, const int64_t*> run{begin.data(), end.data()};
    const bool dropped = only_whole && end[0] - begin[0] < batch_size;
    fields.output_rows({&run, dropped ? 0u : 1u});
  }

  const int64_t batch_size;
  const bool only_whole, loop_over;
  Position begin, end;
};

void compute_offset(Call call) {
  const Tree& tree = cursor_of(call).tree;
  const Fields fields(tree, call, 1);
  const int64_t rows = fields.end()[0];
  int64_t* offsets = call.output<int64_t>(0, Shape{rows + 1, tree.num_levels()});
  Position position(tree.num_levels());
  for (int64_t row = 0; row <= rows; row++) {
    offsets = std::copy(position.begin(), position.end(), offsets);
    if (row < rows) fields.advance(position, 1);
  }
}

struct ReadRandomBatch {
  explicit ReadRandomBatch(Call call)
      : batch_size(positive(call, "batch_size")),
        only_whole(call.flag("enforce_batch_size")),
        loop_over(call.flag("loop_over")) {}

  // The range of indices to read next.
  std::pair<int64_t, int64_t> claim(Cursor& cursor, int64_t total) const {
    const std::lock_guard lock(cursor.mutex);
    cursor.position.resize(1);
    int64_t begin = std::min(cursor.position[0], total);
    const int64_t fewest = only_whole ? batch_size : 1;
    if (total - begin < fewest) begin = loop_over && total >= fewest ? 0 : total;
    cursor.position[0] = begin + std::min(batch_size, total - begin);
    return {begin, cursor.position[0]};
  }

  void run(Call call) {
    Cursor& cursor = cursor_of(call);
    const Fields fields(cursor.tree, call, 3);
    const Tensor indices = call.input(1), offsets = call.input(2);
    const int levels = cursor.tree.num_levels();
    LZ_REQUIRE(offsets.ndim() == 2 && offsets.dim(1) == levels,
               "offsets must come from ComputeOffset on the same fields, got ", offsets);
    const int64_t* starts = offsets.data<int64_t>("offsets");
    runs.clear();
    dispatch<int32_t, int64_t>(indices.dtype(), "indices", [&]<class Index>() {
      const auto [begin, end] = claim(cursor, indices.size());
      for (int64_t i = begin; i < end; i++) {
        const int64_t row = indices.data<Index>("indices")[i];
        LZ_REQUIRE(row >= 0 && row < offsets.dim(0) - 1, "index ", row, " is outside a dataset of ",
                   offsets.dim(0) - 1, " rows");
        runs.emplace_back(starts + row * levels, starts + (row + 1) * levels);
      }
    });
    fields.output_rows(runs);
  }

  const int64_t batch_size;
  const bool only_whole, loop_over;
  std::vector<std::pair<const int64_t*, const int64_t*>> runs;
};

// Park and Miller's generator. With its usual seed of 1, rows come in the order that Caffe2 gives.
class MinimalRandom {
 public:
  using result_type = uint_fast32_t;

  explicit MinimalRandom(uint64_t seed) : state_(seed % max() + 1) {}
  static constexpr result_type min() { return 1; }
  static constexpr result_type max() { return 2147483646; }
  result_type operator()() { return state_ = state_ * 16807 % (max() + 1); }

 private:
  uint64_t state_;
};

void sort_and_shuffle(Call call) {
  const Tree& tree = cursor_of(call).tree;
  const Fields fields(tree, call, 1);
  const int64_t rows = fields.end()[0], batch_size = positive(call, "batch_size");
  const int64_t batches_per_window = positive(call, "shuffle_size");
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);

  if (const int64_t key = call.integer("sort_by_field_idx"); key != -1) {
    LZ_REQUIRE(key >= 0 && key < tree.num_fields(), "sort_by_field_idx is ", key,
               ", but there are ", tree.num_fields(), " fields");
    LZ_REQUIRE(tree.level_of(key) == 0 && fields[key].size_from(1) == 1, "cannot sort by '",
               tree.names()[key], "': it does not have one value for each top-level row");
    std::vector<int64_t> keys(rows);
    dispatch<int32_t, int64_t>(fields[key].dtype(), "the field to sort by", [&]<class T>() {
      std::copy_n(fields[key].data<T>("the field to sort by"), rows, keys.begin());
    });
    std::sort(order.begin(), order.end(),
              [&](int64_t a, int64_t b) { return keys[a] != keys[b] ? keys[a] < keys[b] : a < b; });
  }

  // Caffe2 starts every shuffle from the same state. A seed gives one stream for them all.
  MinimalRandom stream(call.integer("seed"));
  const auto shuffle = [&](int64_t* first, int64_t count) {
    if (!call.has("seed")) stream = MinimalRandom(0);
    std::shuffle(first, first + count, stream);
  };
  const int64_t batches = rows / batch_size;
  const int64_t window = batches_per_window > batches ? rows : batch_size * batches_per_window;
  // Caffe2 also leaves the last window as it is.
  const int64_t last_start = call.has("seed") ? rows : rows - window;
  for (int64_t start = 0; window > 1 && start < last_start; start += window) {
    shuffle(order.data() + start, std::min(window, rows - start));
  }
  std::vector<int64_t> batch_order(batches);
  std::iota(batch_order.begin(), batch_order.end(), 0);
  shuffle(batch_order.data(), batches);

  int64_t* indices = call.output<int64_t>(0, Shape{rows});
  for (int64_t batch : batch_order) {
    indices = std::copy_n(order.begin() + batch * batch_size, batch_size, indices);
  }
  std::copy(order.begin() + batches * batch_size, order.end(), indices);
}

}  // namespace

LZ_OPERATOR(create_tree_cursor, "CreateTreeCursor(; strings fields) -> cursor",
            "Makes a cursor at the start of any dataset with these field names.",
            LZ_FUNCTION(create_tree_cursor), .infer = lz::makes_resource);
LZ_OPERATOR(reset_cursor, "ResetCursor(cursor)", "Moves a cursor back to the start.",
            LZ_FUNCTION(reset_cursor));
LZ_OPERATOR(get_cursor_offset, "GetCursorOffset(cursor) -> offsets",
            "The row of the cursor at each level of nesting; empty before the first read.",
            LZ_FUNCTION(get_cursor_offset));
LZ_OPERATOR(read_next_batch,
            "ReadNextBatch(cursor, field, more...; int batch_size=1, "
            "bool enforce_batch_size=false, bool loop_over=false) -> batch, more_batches...",
            "The next rows of each field, or none at the end.", LZ_CLASS(ReadNextBatch),
            .flags = LZ_ATOMIC);
LZ_OPERATOR(compute_offset, "ComputeOffset(cursor, field, more...) -> offsets",
            "Where each row starts at each level of nesting, for ReadRandomBatch.",
            LZ_FUNCTION(compute_offset));
LZ_OPERATOR(read_random_batch,
            "ReadRandomBatch(cursor, indices, offsets, field, more...; int batch_size=1, "
            "bool enforce_batch_size=false, bool loop_over=false) -> batch, more_batches...",
            "The rows that the next indices name, or none at the end.", LZ_CLASS(ReadRandomBatch),
            .flags = LZ_ATOMIC);
LZ_OPERATOR(sort_and_shuffle,
            "SortAndShuffle(cursor, field, more...; int sort_by_field_idx=-1, int batch_size=1, "
            "int shuffle_size=1, int seed?) -> indices",
            "Sorts the rows, shuffles within each shuffle_size batches, then shuffles the batches.",
            LZ_FUNCTION(sort_and_shuffle));
