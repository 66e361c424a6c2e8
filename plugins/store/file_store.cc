// A store in a folder that the processes share: one file for each key.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>

#include "common/shape_rules.h"
#include "store/backend.h"

namespace {

[[noreturn]] void fail_on(const char* action, const std::string& path) {
  const char* cause = strerror(errno);
  lz::raise(LZ_IO_ERROR, {"cannot ", action, " ", path, ": ", cause});
}

class File {
 public:
  // A link or a pipe that was put in the folder is neither followed nor waited on.
  File(const std::string& path, int flags)
      : descriptor_(open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0666)) {}
  File(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }

  // A network file system may report a failed write only at the close.
  bool write_and_close(std::string_view content) {
    while (!content.empty()) {
      const ssize_t written = write(descriptor_, content.data(), content.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) content.remove_prefix(written);
    }
    return ::close(std::exchange(descriptor_, -1)) == 0;
  }

 private:
  int descriptor_;
};

// The kernel releases it if its holder dies.
class FileLock {
 public:
  FileLock(const std::string& path, lz::Deadline deadline) : file_(path, O_RDWR | O_CREAT) {
    if (!file_) fail_on("open", path);
    while (flock(file_.descriptor(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) fail_on("lock", path);
      if (!deadline.pause()) {
        lz::raise(LZ_TIMED_OUT, {path, " stayed locked for ", deadline.seconds(), " s"});
      }
    }
  }

  // Closing would not be enough if another thread had forked meanwhile.
  ~FileLock() { flock(file_.descriptor(), LOCK_UN); }

 private:
  File file_;
};

// Returns its absolute path, so that the store survives a change of directory.
std::string make_folder(const std::string& path) {
  LZ_REQUIRE(!path.empty(), "path must not be empty");
  LZ_REQUIRE(path.find('\0') == path.npos, "path must not contain a NUL");
  for (size_t end = 0; end != path.npos;) {
    end = path.find('/', end + 1);
    const std::string parent = path.substr(0, end);
    if (mkdir(parent.c_str(), 0777) != 0 && errno != EEXIST) fail_on("create the folder", parent);
  }
  char absolute[PATH_MAX];
  if (!realpath((path + "/").c_str(), absolute)) fail_on("use the folder", path);
  return absolute;
}

// File names have at most 255 bytes. A longer one ends in its 128-bit FNV-1a hash instead.
std::string shorten(std::string name) {
  constexpr size_t kLongest = 200;
  if (name.size() <= kLongest) return name;
  using Wide = unsigned __int128;
  Wide hash = Wide{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
  for (const unsigned char c : name) hash = (hash ^ c) * (Wide{1} << 88 | 0x13b);
  name.resize(kLongest);
  return lz::join({name, "~", static_cast<uint64_t>(hash >> 64), "~", static_cast<uint64_t>(hash)});
}

class FileStore {
 public:
  explicit FileStore(lz::Call call)
      : folder_(make_folder(std::string(call.text("path")))),
        prefix_(lz::escape_key(call.text("prefix"))),
        timeout_ms_(lz::timeout_attribute(call)) {}

  std::string location() const { return "the folder " + folder_; }

  void set(lz::Call, std::string_view key, std::string_view value) const {
    // Not the host's seed: that is the same on every rank of a seeded net.
    uint64_t unique;
    if (getentropy(&unique, sizeof unique) != 0) fail_on("name a file in", folder_);
    const std::string draft = lz::join({folder_, "/.draft-", unique});
    const std::string path = path_of(key);
    File file(draft, O_WRONLY | O_CREAT | O_EXCL);
    if (!file) fail_on("write in", folder_);
    if (!file.write_and_close(value) || rename(draft.c_str(), path.c_str()) != 0) {
      const int cause = errno;
      unlink(draft.c_str());
      errno = cause;
      fail_on("write", path);
    }
  }

  lz::OwnedTensor find(lz::Call call, std::string_view key) const {
    const std::string path = path_of(key);
    const File file(path, O_RDONLY);
    if (!file && errno == ENOENT) return {};
    struct stat status;
    if (!file || fstat(file.descriptor(), &status) != 0) fail_on("read", path);
    LZ_REQUIRE(S_ISREG(status.st_mode), path, " is not a regular file");
    std::string value(status.st_size, '\0');
    for (size_t done = 0; done < value.size();) {
      const ssize_t count = read(file.descriptor(), value.data() + done, value.size() - done);
      LZ_REQUIRE(count != 0, path, " was cut short by another program");
      if (count < 0 && errno != EINTR) fail_on("read", path);
      if (count > 0) done += count;
    }
    return call.new_bytes(value);
  }

  bool contains(lz::Call, std::string_view key) const {
    const std::string path = path_of(key);
    const File file(path, O_RDONLY);
    if (!file && errno != ENOENT) fail_on("read", path);
    return static_cast<bool>(file);
  }

  int64_t add(lz::Call call, std::string_view key, int64_t amount) const {
    const FileLock lock(folder_ + "/.lock", lz::Deadline(call, timeout_ms_));
    const lz::OwnedTensor stored = find(call, key);
    const std::optional<int64_t> count = stored ? lz::parse_counter(stored.string(0)) : 0;
    int64_t total;
    if (!count || __builtin_add_overflow(*count, amount, &total)) lz::refuse_to_add(key);
    set(call, key, lz::join({total}));
    return total;
  }

 private:
  // An escaped name has no "/" or "@" and does not start with a dot, so it stays in the folder and
  // clashes with no other prefix, draft or lock.
  std::string path_of(std::string_view key) const {
    return folder_ + "/" + shorten(prefix_ + "@" + lz::escape_key(key));
  }

  std::string folder_;
  std::string prefix_;
  int64_t timeout_ms_;
};

}  // namespace

LZ_OPERATOR(
    file_store,
    "FileStoreHandlerCreate(; string path, string prefix=\"\", int timeout_ms=30000) -> store",
    "Opens a key-value store in a folder that processes share, and creates the folder.",
    LZ_FUNCTION(lz::StoreOf<FileStore>::create), .flags = LZ_MAY_BLOCK,
    .infer = lz::makes_resource);
