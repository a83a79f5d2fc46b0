#include "driver/answering_executor.h"

#include "arith/rewrite.h"
#include "driver/interface.h"
#include "driver/lazy_executor.h"

namespace ferrule::driver {
namespace {

using import::Question;

import::Sample sample_rank(const runtime::Value& value) {
  if (value.kind() == runtime::ValueKind::None) return {.is_absent = true};
  if (value.kind() != runtime::ValueKind::Array) return {.rank = std::ssize(value.shape())};
  Ints ranks = map(value.items(), [](const runtime::Value& item) { return std::ssize(item.shape()); });
  if (ranks.empty()) return {.is_empty_list = true};
  return {.rank = ranks == Ints(ranks.size(), ranks[0]) ? std::optional(ranks[0]) : std::nullopt};
}

class AnsweringExecutor final : public LazyExecutor {
 public:
  AnsweringExecutor(Interface interface, Question question, import::Answers earlier, std::string device,
                    CompileAnswered compile)
      : LazyExecutor(std::move(interface.signature), std::move(device)),
        symbols_(std::move(interface.symbols)),
        question_(std::move(question)),
        earlier_(std::move(earlier)),
        compile_(std::move(compile)) {}

  const runtime::Program& program() const override { throw unanswered(question_); }

 private:
  Variant variant_for(std::span<const runtime::Value> inputs, const Ints& symbols) const override {
    if (question_.about == Question::About::Size) {
      int64_t value = substitute(question_.size, pair_up(symbols_, ir::to_dims(symbols)))->value;
      return {std::to_string(value),
              [this, value] { return compile_({earlier_.inputs, concat(earlier_.sizes, {value})}); }};
    }
    import::Sample sample = take_sample(inputs[question_.input]);
    std::string key =
        fmt::format("{} {} {}", sample.is_absent, sample.is_empty_list, sample.rank.value_or(-1));
    if (sample.contents) key += bracketed(sample.contents->shape) + std::string(sample.contents->bytes());
    return {key, [this, sample] {
              // To know more of an input changes which sizes are asked for, so those start again.
              import::Answers answers{earlier_.inputs};
              answers.inputs[question_.input] = sample;
              return compile_(std::move(answers));
            }};
  }

  import::Sample take_sample(const runtime::Value& value) const try {
    import::Sample sample = sample_rank(value);
    if (question_.about == Question::About::Rank) return sample;
    Ints shape(value.shape().begin(), value.shape().end());
    if (byte_count(value) > import::most_structural_elements * byte_size(value.dtype()))
      throw Error(ErrorKind::Unsupported, "{}, and it is too large to compile the model for",
                  question_.reason);
    sample.contents.emplace(runtime::Tensor::empty(value.dtype(), shape)).copy_from(value.data());
    return sample;
  } catch (Error& error) {
    throw error.at({"", "input " + quote(signature().inputs[question_.input].name)});
  }

  ir::Dims symbols_;
  Question question_;
  import::Answers earlier_;
  CompileAnswered compile_;
};

}  // namespace

std::shared_ptr<runtime::Executor> make_answering_executor(const import::Imported& program,
                                                           import::Answers earlier, std::string device,
                                                           CompileAnswered compile) {
  Interface interface(program.module.function(program.entry));
  annotate(interface.signature, program.ports);
  return std::make_shared<AnsweringExecutor>(std::move(interface), program.question.value(),
                                             std::move(earlier), std::move(device), std::move(compile));
}

Error unanswered(const Question& question) {
  return Error(ErrorKind::Value,
               "the model is compiled when it is called, so it cannot be saved or shown: {}", question.reason)
      .hint(question.remedy);
}

}  // namespace ferrule::driver
