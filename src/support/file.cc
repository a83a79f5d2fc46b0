#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <random>
#include <system_error>

#include "support/error.h"

namespace ferrule {
namespace {

[[noreturn]] void fail_to(std::string_view action, const std::filesystem::path& path, int code = errno) {
  throw Error(ErrorKind::File, "cannot {} {}: {}", action, quote(path.native()),
              std::generic_category().message(code));
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace

Bytes Bytes::from(std::string text) {
  auto owner = std::make_shared<const std::string>(std::move(text));
  return {*owner, owner};
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor Descriptor::in_memory(std::string_view content) {
  Descriptor file(memfd_create("ferrule", MFD_CLOEXEC));
  if (file.fd_ < 0 || !write_all(file.fd_, content)) fail_to("create", "a file in memory");
  return file;
}

std::string Descriptor::path() const { return fmt::format("/proc/self/fd/{}", fd_); }

std::string Descriptor::read_all() const {
  constexpr size_t most_bytes = size_t{4} << 30;  // A pipe may never end.
  std::string content;
  std::array<char, 1 << 16> chunk{};
  while (ssize_t count = read(fd_, chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) fail_to("read", path());
    if (count > 0 && content.size() + count > most_bytes)
      throw Error(ErrorKind::File, "a pipe may bring at most {}", format_bytes(most_bytes))
          .hint("use a file");
    if (count > 0) content.append(chunk.data(), count);
  }
  return content;
}

Bytes read_file(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_to("read", path);
  if (S_ISDIR(status.st_mode)) fail_to("read", path, EISDIR);
  if (S_ISFIFO(status.st_mode)) return Bytes::from(file.read_all());
  size_t size = status.st_size;
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (start == MAP_FAILED) fail_to("map", path);
  return {{static_cast<const char*>(start), size}, {start, [size](void* p) { munmap(p, size); }}};
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : path_(path) {
  struct stat status{};
  bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {  // A device or a pipe is written to, never replaced.
    file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    if (exists) path_ = std::filesystem::canonical(path);  // Write through a symbolic link.
    temporary_ = path_.parent_path() / fmt::format(".ferrule-{:08x}.part", std::random_device()());
    // Where the file system allows, it has no name until `commit`, so a killed process leaves nothing behind.
    file_ = Descriptor(open((path_.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
    if (file_.get() < 0 || access(file_.path().c_str(), F_OK) != 0)
      file_ = Descriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (exists && file_.get() >= 0) fchmod(file_.get(), status.st_mode & 0777);
  }
  if (file_.get() < 0) fail_to("write", path);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (!write_all(file_.get(), bytes)) fail_to("write", path_);
  size_ += bytes.size();
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  struct stat status{};
  bool is_named = fdatasync(file_.get()) == 0 && fstat(file_.get(), &status) == 0 &&
                  (status.st_nlink > 0 || linkat(AT_FDCWD, file_.path().c_str(), AT_FDCWD, temporary_.c_str(),
                                                 AT_SYMLINK_FOLLOW) == 0);
  if (!is_named || rename(temporary_.c_str(), path_.c_str()) != 0) fail_to("write", path_);
  temporary_.clear();
}

}  // namespace ferrule
