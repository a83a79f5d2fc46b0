#include "driver/specialising_executor.h"

#include "arith/rewrite.h"
#include "driver/lazy_executor.h"
#include "emit/interface.h"

namespace ferrule::driver {
namespace {

using import::InputDependence;

import::Sample sample_rank(const runtime::Value& value) {
  if (value.kind() == runtime::ValueKind::None) return {.is_absent = true};
  if (value.kind() != runtime::ValueKind::Array) return {.rank = std::ssize(value.shape())};
  Ints ranks = map(value.items(), [](const runtime::Value& item) { return std::ssize(item.shape()); });
  if (ranks.empty()) return {.is_empty_list = true};
  return {.rank = ranks == Ints(ranks.size(), ranks[0]) ? std::optional(ranks[0]) : std::nullopt};
}

class SpecialisingExecutor final : public LazyExecutor {
 public:
  SpecialisingExecutor(emit::Interface interface, InputDependence dependence, import::Specialisation earlier,
                       std::string device, CompileSpecialised compile)
      : LazyExecutor(std::move(interface.signature), std::move(device)),
        symbols_(std::move(interface.symbols)),
        dependence_(std::move(dependence)),
        earlier_(std::move(earlier)),
        compile_(std::move(compile)) {}

  const runtime::Program& program() const override { throw not_one_program(dependence_); }

 private:
  Variant variant_for(std::span<const runtime::Value> inputs, const Ints& symbols) const override {
    if (dependence_.about == InputDependence::About::Size) {
      int64_t value = substitute(dependence_.size, pair_up(symbols_, ir::to_dims(symbols)))->value;
      return {std::to_string(value),
              [this, value] { return compile_({earlier_.inputs, concat(earlier_.sizes, {value})}); }};
    }
    import::Sample sample = take_sample(inputs[dependence_.input]);
    std::string key =
        fmt::format("{} {} {}", sample.is_absent, sample.is_empty_list, sample.rank.value_or(-1));
    if (sample.contents) key += bracketed(sample.contents->shape) + std::string(sample.contents->bytes());
    return {key, [this, sample] {
              // To know more of an input changes which sizes are asked for, so those start again.
              import::Specialisation specialisation{earlier_.inputs};
              specialisation.inputs[dependence_.input] = sample;
              return compile_(std::move(specialisation));
            }};
  }

  import::Sample take_sample(const runtime::Value& value) const try {
    import::Sample sample = sample_rank(value);
    if (dependence_.about == InputDependence::About::Rank) return sample;
    Ints shape(value.shape().begin(), value.shape().end());
    if (byte_count(value) > import::most_structural_elements * byte_size(value.dtype()))
      throw Error(ErrorKind::Unsupported, "{}, and it is too large to compile the model for",
                  dependence_.reason);
    sample.contents.emplace(runtime::Tensor::empty(value.dtype(), shape)).copy_from(value.data());
    return sample;
  } catch (Error& error) {
    throw error.at({"", "input " + quote(signature().inputs[dependence_.input].name)});
  }

  ir::Dims symbols_;
  InputDependence dependence_;
  import::Specialisation earlier_;
  CompileSpecialised compile_;
};

}  // namespace

std::shared_ptr<runtime::Executor> make_specialising_executor(const import::Imported& program,
                                                              import::Specialisation earlier,
                                                              std::string device,
                                                              CompileSpecialised compile) {
  emit::Interface interface(program.module.function(program.entry));
  emit::annotate(interface.signature, program.ports);
  return std::make_shared<SpecialisingExecutor>(std::move(interface), program.dependence.value(),
                                                std::move(earlier), std::move(device), std::move(compile));
}

Error not_one_program(const InputDependence& dependence) {
  return Error(ErrorKind::Value,
               "the model is compiled when it is called, so it cannot be saved or shown: {}",
               dependence.reason)
      .hint(dependence.remedy);
}

}  // namespace ferrule::driver
