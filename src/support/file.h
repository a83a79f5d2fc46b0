#pragma once

#include <filesystem>
#include <memory>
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

  /// A nameless file in memory that holds `content`.
  static Descriptor in_memory(std::string_view content);

  int get() const { return fd_; }
  /// A path that opens the same file while this descriptor lives.
  std::string path() const;
  /// Reads until the end of the file or pipe.
  std::string read_all() const;

 private:
  int fd_;
};

/// Maps a file read-only. What cannot be mapped, such as a pipe, is read.
Bytes read_file(const std::filesystem::path& path);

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
