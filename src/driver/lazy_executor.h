#pragma once

#include "runtime/executor.h"

namespace ferrule::driver {

/// Stands for several programs, each of which is compiled when a call first needs it.
class LazyExecutor : public runtime::Executor {
 public:
  LazyExecutor(runtime::Signature signature, std::string device)
      : signature_(std::move(signature)), device_(std::move(device)) {}

  const runtime::Signature& signature() const final { return signature_; }
  std::string device() const final { return device_; }

 protected:
  struct Variant {
    std::string key;
    std::function<std::shared_ptr<Executor>()> compile;
  };
  /// For arguments that fit the signature, and the sizes that they give its symbols.
  virtual Variant variant_for(std::span<const runtime::Value> inputs, const Ints& symbols) const = 0;

 private:
  runtime::Value execute(std::span<runtime::Value> inputs, const runtime::RunOptions& options) const final;
  std::shared_ptr<Executor> executor_for(const Variant& variant) const;

  runtime::Signature signature_;
  std::string device_;
  mutable std::map<std::string, std::shared_ptr<Executor>> compiled_;
};

}  // namespace ferrule::driver
