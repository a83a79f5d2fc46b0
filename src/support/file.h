#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

namespace ferrule {

/// Bytes that stay valid while `owner` lives.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes from(std::string text);
};

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return fd_; }
  /// A path that opens the same file while this descriptor lives, if /proc is there.
  std::string path() const;

 private:
  int fd_;
};

/// Reads until the end of the file or pipe, which messages call `name`.
std::string read_to_end(int descriptor, const std::filesystem::path& name);

/// A file that is open for reading, or its bytes. Any number of threads may read it at once.
class InputFile {
 public:
  /// A pipe is read to its end at once.
  explicit InputFile(const std::filesystem::path& path);
  explicit InputFile(Bytes content) : size_(content.view.size()), content_(std::move(content)) {}

  size_t size() const { return size_; }
  /// Throws if the file has shrunk, and ends before `to` is full.
  void read(size_t offset, std::span<char> to) const;
  /// A copy, which later changes to the file do not reach. It is shorter if the file ends first.
  Bytes read(size_t offset = 0, size_t most = SIZE_MAX) const;
  /// The file's own pages, which change with it. Nothing for a pipe or for bytes.
  std::optional<Bytes> map() const;

 private:
  std::filesystem::path path_;
  Descriptor file_;
  size_t size_ = 0;
  std::optional<Bytes> content_;
};

inline Bytes read_file(const std::filesystem::path& path) { return InputFile(path).read(); }

/// For code that takes only files. It is in memory and has no name, or where the system forbids that, it is
/// in the temporary folder for as long as this lives.
class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view content);
  /// A pipe, to be written by its path. Its descriptor is the end that reads.
  static TemporaryFile pipe();

  int descriptor() const { return file_.get(); }
  std::string path() const { return name_ ? *name_ : file_.path(); }

 private:
  TemporaryFile() = default;
  /// Unless the descriptor is open and has a path, `create` makes the file anew under a name.
  void ensure_path(int (*create)(const char* name));

  Descriptor file_;
  std::shared_ptr<const std::string> name_;  ///< Removes the file when it dies.
};

/// Writes a file that appears whole or not at all: until `commit`, `path` keeps what it had.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  size_t size() const { return size_; }
  void commit();

 private:
  std::filesystem::path path_, temporary_;
  Descriptor file_;
  size_t size_ = 0;
};

}  // namespace ferrule
