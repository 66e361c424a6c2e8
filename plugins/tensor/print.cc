// Print.
#include <cerrno>
#include <memory>

#include "common/data_type.h"

namespace lz {
namespace {

// Only printable ASCII gets through, so that data cannot control a terminal or forge a line.
void append_escaped(std::string& line, std::string_view text) {
  for (const unsigned char byte : text) {
    char escaped[8];
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    snprintf(escaped, sizeof escaped, is_plain ? "%c" : "\\x%02x", byte);
    line += escaped;
  }
}

void append_element(std::string& line, Tensor x, int64_t index) {
  if (x.holds_strings()) {
    line += '"';
    append_escaped(line, x.string(index));
    line += '"';
    return;
  }
  dispatch_real(x.dtype(), "x", [&]<class T>() {
    const T value = T(reinterpret_cast<const Stored<T>*>(x.raw())[index]);
    if constexpr (std::is_same_v<T, bool>) {
      line += value ? "true" : "false";
    } else {
      append(line, +value);
    }
  });
}

class Print {
 public:
  explicit Print(Call call) : limit_(call.integer("limit")), every_(call.integer("every_n")) {
    LZ_REQUIRE(limit_ >= 0, "limit must not be negative, got ", limit_);
    LZ_REQUIRE(every_ > 0, "every_n must be positive, got ", every_);
    const std::string_view folder = call.text("folder");
    LZ_REQUIRE(!folder.empty() && folder.find('\0') == folder.npos, "folder must be a path");
    if (limit_ == 0) limit_ = kDefaultLimit;
  }

  void run(Call call) {
    if (runs_++ % every_) return;
    const Tensor x = call.input(0);
    std::string line;
    append_escaped(line, call.input_name(0));
    line += x.is_resource() ? ": resource" : join({": ", x});
    const int64_t size = x.is_resource() ? 0 : x.size();
    for (int64_t i = 0; i < std::min(size, limit_); i++) {
      line += i ? ", " : ": ";
      append_element(line, x, i);
    }
    line += size > limit_ ? ", ...\n" : "\n";
    FILE* stream = call.flag("to_file") ? file(call) : stderr;
    if (fwrite(line.data(), line.size(), 1, stream) != 1 || fflush(stream)) {
      LZ_FAIL("cannot write: ", strerror(errno));
    }
  }

 private:
  static constexpr int64_t kDefaultLimit = 1000;

  struct Close {
    void operator()(FILE* file) const { fclose(file); }
  };

  FILE* file(Call call) {
    if (file_) return file_.get();
    // A blob's name is not a path, so the file stays in the folder.
    std::string name = join({call.input_name(0), ".log"});
    for (char& letter : name) letter = letter == '/' ? '_' : letter;
    name = join({call.text("folder"), "/", name});
    file_.reset(fopen(name.c_str(), "we"));
    LZ_REQUIRE(file_, "cannot open ", name, ": ", strerror(errno));
    return file_.get();
  }

  int64_t limit_, every_, runs_ = 0;
  std::unique_ptr<FILE, Close> file_;
};

}  // namespace

LZ_OPERATOR(print,
            "Print(x; int limit=1000, int every_n=1, bool to_file=false, string folder=\".\")",
            "On the first and then every nth run, writes the name, dtype, shape and first limit "
            "elements of x to standard error, or with to_file to NAME.log in folder.",
            LZ_CLASS(Print), .flags = LZ_MAY_BLOCK, .gradient = "none");

}  // namespace lz
