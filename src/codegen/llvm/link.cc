#include "codegen/llvm/link.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>

#include <functional>
#include <future>

#include "support/error.h"
#include "support/file.h"
#include "support/fork_safe_mutex.h"
#include "support/lists.h"

LLD_HAS_DRIVER(elf)

namespace ferrule::codegen {
namespace {

std::string run_lld(const std::vector<std::string>& arguments) {
  // LLD keeps global state. Holding the lock also keeps a forked child from inheriting the pipe's open end.
  std::lock_guard lock(fork_safe_mutex<lld::Result>());
  // The output is a pipe because for a file LLD installs signal handlers, which would replace the host's.
  TemporaryFile pipe = TemporaryFile::pipe();
  std::future<std::string> output;

  std::string messages;
  llvm::raw_string_ostream log(messages);
  lld::Result result{};
  {
    // While this is open, the reader waits for more.
    Descriptor writer(open(pipe.path().c_str(), O_WRONLY | O_CLOEXEC));
    if (writer.get() < 0) throw Error(ErrorKind::File, "cannot link the kernels: too many open files");
    output = std::async(std::launch::async, read_to_end, pipe.descriptor(), pipe.path());
    std::vector<std::string> words =
        concat({"ld.lld", "-shared", "--threads=1", "-z", "noexecstack", "-o", pipe.path()}, arguments);
    result = lld::lldMain(map(words, [](const std::string& word) { return word.c_str(); }), log, log,
                          {{lld::Gnu, &lld::elf::link}});
  }
  if (result.retCode != 0) throw Error(ErrorKind::Internal, "cannot link the kernels: {}", messages);
  return output.get();
}

}  // namespace

std::string make_archive(const std::vector<std::string>& objects) {
  std::string bytes = "!<arch>\n";
  for (const std::string& object : objects) {
    bytes += fmt::format("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", "kernel.o/", 0, 0, 0, 644, object.size());
    bytes += object + (object.size() % 2 == 1 ? "\n" : "");
  }
  return bytes;
}

std::string link_shared_object(const std::vector<std::string_view>& inputs, const std::string& empty_object,
                               std::vector<std::string> options) {
  std::vector<TemporaryFile> files(inputs.begin(), inputs.end());
  // An empty library with the right name records a dependency, without needing the target's own here.
  TemporaryFile nothing(empty_object);
  for (const char* library : {"libm.so.6", "libc.so.6"})
    files.emplace_back(run_lld({"-soname", library, nothing.path()}));
  options.emplace_back("--whole-archive");
  return run_lld(concat(std::move(options), map(files, std::mem_fn(&TemporaryFile::path))));
}

}  // namespace ferrule::codegen
