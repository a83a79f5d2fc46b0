#include "codegen/batch.h"

#include <condition_variable>
#include <deque>
#include <future>

#include "loop/passes.h"

namespace ferrule::codegen {

struct Batch::Queue {
  Target target;
  int threads;
  std::function<KernelCompiler()> make_compiler;

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<loop::Kernel> waiting;
  std::vector<std::string> results;  ///< With a place for each kernel that has been taken.
  size_t done = 0;
  bool is_closed = false, has_failed = false;
  std::vector<std::future<void>> helpers;

  void close(bool fails) {
    std::lock_guard lock(mutex);
    is_closed = true;
    has_failed = has_failed || fails;
    changed.notify_all();
  }

  void work(const OnProgress& on_progress) try {
    KernelCompiler compile;
    while (true) {
      std::unique_lock lock(mutex);
      changed.wait(lock, [this] { return is_closed || !waiting.empty(); });
      if (has_failed || waiting.empty()) return;
      loop::Kernel kernel = std::move(waiting.front());
      waiting.pop_front();
      size_t number = results.size();
      results.emplace_back();
      lock.unlock();

      loop::emulate_tiles(kernel, target);
      loop::straighten_indices(kernel);
      loop::hoist_divisions(kernel);
      loop::lower_half_floats(kernel, target);
      loop::expand_math(kernel);
      if (!compile) compile = make_compiler();
      std::string code = compile(kernel);

      lock.lock();
      results[number] = std::move(code);
      size_t so_far = ++done;
      lock.unlock();
      if (on_progress) on_progress(so_far);
    }
  } catch (...) {
    close(/*fails=*/true);
    throw;
  }
};

Batch::Batch(Target target, int threads, std::function<KernelCompiler()> make_compiler)
    : queue_(new Queue{std::move(target), threads, std::move(make_compiler)}) {}

Batch::~Batch() {
  queue_->close(/*fails=*/true);
  queue_->helpers.clear();  // Waits for them.
}

void Batch::add(loop::Kernel kernel) {
  Queue& queue = *queue_;
  std::lock_guard lock(queue.mutex);
  queue.waiting.push_back(std::move(kernel));
  queue.changed.notify_one();
  if (std::ssize(queue.helpers) + 1 < std::min<int64_t>(queue.threads, std::ssize(queue.waiting)))
    queue.helpers.push_back(std::async(std::launch::async, &Queue::work, &queue, OnProgress()));
}

std::vector<std::string> Batch::finish(const OnProgress& on_progress) {
  queue_->close(/*fails=*/false);
  queue_->work(on_progress);
  for (std::future<void>& helper : queue_->helpers) helper.get();
  return std::move(queue_->results);
}

}  // namespace ferrule::codegen
