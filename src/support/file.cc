#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <random>
#include <system_error>

#include "support/allocation.h"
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

bool has_path(const Descriptor& file) { return file.get() >= 0 && access(file.path().c_str(), F_OK) == 0; }

std::string random_name() { return fmt::format(".ferrule-{:08x}.part", std::random_device()()); }

}  // namespace

Bytes Bytes::from(std::string text) {
  auto owner = std::make_shared<const std::string>(std::move(text));
  return {*owner, owner};
}

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

std::string Descriptor::path() const { return fmt::format("/proc/self/fd/{}", fd_); }

std::string read_to_end(int descriptor, const std::filesystem::path& name) {
  constexpr size_t most_bytes = size_t{4} << 30;  // A pipe may never end.
  std::string content;
  std::array<char, 1 << 16> chunk{};
  while (ssize_t count = read(descriptor, chunk.data(), chunk.size())) {
    if (count < 0 && errno != EINTR) fail_to("read", name);
    if (count > 0 && content.size() + count > most_bytes)
      throw Error(ErrorKind::File, "a pipe may bring at most {}", format_bytes(most_bytes))
          .hint("use a file");
    if (count > 0) content.append(chunk.data(), count);
  }
  return content;
}

InputFile::InputFile(const std::filesystem::path& path)
    : path_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct stat status{};
  if (file_.get() < 0 || fstat(file_.get(), &status) != 0) fail_to("read", path);
  if (S_ISDIR(status.st_mode)) fail_to("read", path, EISDIR);
  if (S_ISFIFO(status.st_mode)) content_ = Bytes::from(read_to_end(file_.get(), path));
  size_ = content_ ? content_->view.size() : status.st_size;
}

void InputFile::read(size_t offset, std::span<char> to) const {
  if (content_) {
    content_->view.copy(to.data(), to.size(), offset);
    return;
  }
  for (size_t done = 0; done < to.size();) {
    ssize_t count = pread(file_.get(), &to[done], to.size() - done, static_cast<off_t>(offset + done));
    if (count < 0 && errno != EINTR) fail_to("read", path_);
    if (count == 0) throw Error(ErrorKind::File, "{} was truncated while it was read", quote(path_.native()));
    if (count > 0) done += count;
  }
}

Bytes InputFile::read(size_t offset, size_t most) const {
  offset = std::min(offset, size_);
  size_t size = std::min(most, size_ - offset);
  if (size == 0) return {};
  if (content_) return {content_->view.substr(offset, size), content_->owner};
  std::shared_ptr<char> copy(static_cast<char*>(allocate_aligned(size, alignof(std::max_align_t))),
                             std::free);
  read(offset, {copy.get(), size});
  return {{copy.get(), size}, copy};
}

std::optional<Bytes> InputFile::map() const {
  if (content_ || size_ == 0) return std::nullopt;
  void* start = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file_.get(), 0);
  if (start == MAP_FAILED) fail_to("map", path_);
  if (size_ >= huge_page) madvise(start, size_, MADV_HUGEPAGE);
  return Bytes{{static_cast<const char*>(start), size_},
               {start, [size = size_](void* p) { munmap(p, size); }}};
}

TemporaryFile::TemporaryFile(std::string_view content) : file_(memfd_create("ferrule", MFD_CLOEXEC)) {
  ensure_path([](const char* name) { return open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600); });
  if (!write_all(file_.get(), content)) fail_to("write", path());
}

TemporaryFile TemporaryFile::pipe() {
  TemporaryFile made;
  if (std::array<int, 2> ends{}; pipe2(ends.data(), O_CLOEXEC) == 0) {
    made.file_ = Descriptor(ends[0]);
    close(ends[1]);
  }
  made.ensure_path([](const char* name) {
    // Opening would otherwise wait for a writer.
    return mkfifo(name, 0600) == 0 ? open(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
  });
  fcntl(made.descriptor(), F_SETFL, 0);
  return made;
}

void TemporaryFile::ensure_path(int (*create)(const char* name)) {
  if (has_path(file_)) return;
  const char* chosen = std::getenv("TMPDIR");
  std::filesystem::path folder = chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
  std::string name = folder / random_name();
  int made = create(name.c_str());
  if (made < 0) fail_to("create a temporary file in memory, or in", folder);
  file_ = Descriptor(made);
  name_ = {new std::string(name), [](const std::string* dead) {
             unlink(dead->c_str());
             delete dead;
           }};
}

AtomicFile::AtomicFile(const std::filesystem::path& path) : path_(path) {
  struct stat status{};
  bool exists = stat(path.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {  // A device or a pipe is written to, never replaced.
    file_ = Descriptor(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else {
    if (exists) path_ = std::filesystem::canonical(path);  // Write through a symbolic link.
    temporary_ = path_.parent_path() / random_name();
    // Where the file system allows, it has no name until `commit`, so a killed process leaves nothing behind.
    file_ = Descriptor(open((path_.parent_path() / ".").c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
    if (!has_path(file_))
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
