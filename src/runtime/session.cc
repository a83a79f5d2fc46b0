#include "runtime/session.h"

#include <mutex>

namespace ferrule::runtime {
namespace {

Value copy_of(const Value& tensor) {
  Value copy = Value::tensor(tensor.dtype(), tensor.shape());
  to_tensor(copy).copy_from(tensor.data());
  return copy;
}

bool is_nothing(const Value& value) { return value.kind() == ValueKind::None; }

class Session final : public Executor {
 public:
  Session(std::shared_ptr<const Executor> model, Ints sources, std::vector<Value> first)
      : model_(std::move(model)),
        sources_(std::move(sources)),
        ports_(model_->signature()),
        state_(std::move(first)) {
    if (sources_.size() != ports_.inputs.size())
      throw Error(ErrorKind::Value, "the model has {} inputs, and not {}", ports_.inputs.size(),
                  sources_.size());
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (sources_[i] != -1) keep(ports_.inputs[i], sources_[i]);
    }
    std::erase_if(shown_ = iota(0, std::ssize(ports_.outputs)),
                  [&](int64_t i) { return contains(sources_, i); });
    if (shown_.size() == ports_.outputs.size()) {
      throw Error(ErrorKind::Value, "the session would keep nothing")
          .hint("say which output has the next value of each input that is state");
    }
    ports_.outputs = map(shown_, [&](int64_t i) { return ports_.outputs[i]; });
    ports_.returns_tuple = shown_.size() != 1;
    state_.resize(sources_.size());
    for (Value& value : state_) value = owned(value);
  }

  const Signature& signature() const override { return ports_; }
  std::string device() const override { return model_->device(); }
  const Program& program() const override {
    throw Error(ErrorKind::Value, "a session cannot be saved or shown")
        .hint("use the model that it came from");
  }

 protected:
  Value execute(std::span<Value> inputs, const RunOptions& options) const override {
    if (inputs.size() != sources_.size())
      throw Error(ErrorKind::Type, "the model has {} inputs, but {} were given", sources_.size(),
                  inputs.size());
    std::lock_guard lock(mutex_);
    Ints donated(options.donated.begin(), options.donated.end());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (sources_[i] == -1 || !is_nothing(inputs[i]) || is_nothing(state_[i])) continue;
      inputs[i] = state_[i];
      donated.push_back(static_cast<int64_t>(i));
    }
    start_the_rest_empty(inputs);
    Value result = model_->run(inputs, {{}, donated, options.timeline, /*stays_on_device=*/true});

    std::span<const Value> outputs = model_->signature().outputs_of(result);
    pool::Vector<Value> shown;
    for (int64_t i : shown_) shown.push_back(outputs[i]);
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (sources_[i] == -1) continue;
      // The next run may overwrite it, so it must share nothing with what the caller gets.
      const Value& next = outputs[sources_[i]];
      bool is_shared =
          std::ranges::any_of(shown, [&](const Value& other) { return overlaps_part(next, other); });
      state_[i] = is_shared ? copy_of(next) : owned(next);
    }
    return ports_.returns_tuple ? Value::tuple(shown) : std::move(shown[0]);
  }

 private:
  void keep(Port& input, int64_t source) {
    if (source < 0 || source >= std::ssize(ports_.outputs))
      throw Error(ErrorKind::Value, "the model has no output {}", source);
    const Port& output = ports_.outputs[source];
    if (!input.is_tensor() || !output.is_tensor() || input.dtype != output.dtype ||
        !input.convention.empty()) {
      throw Error(ErrorKind::Type, "output {} is {}, and cannot be kept for input {}, which is {}",
                  quote(output.name), output.type, quote(input.name), input.type);
    }
    input.convention = "optional";
  }

  /// An open size that no other input has, such as the length of a cache, is 0.
  void start_the_rest_empty(std::span<Value> inputs) const {
    const std::vector<Port>& ports = model_->signature().inputs;
    auto is_missing = [&](int64_t i) {
      return sources_[i] != -1 && is_nothing(inputs[i]) && !ports[i].is_optional();
    };
    Ints all = iota(0, std::ssize(inputs)), symbols(ports_.symbols.size(), -1);
    if (std::ranges::none_of(all, is_missing)) return;
    for (int64_t i : all) {
      if (!is_nothing(inputs[i])) ports[i].admit(inputs[i], symbols);
    }
    for (int64_t i : all) {
      if (!is_missing(i)) continue;
      Ints shape = map(ports[i].shape, [&](const Dim& dim) {
        return std::max<int64_t>(dim.symbol >= 0 ? symbols[dim.symbol] : dim.size, 0);
      });
      if (!contains(shape, 0))
        throw Error(ErrorKind::Value, "the session's first run needs a value for {}", quote(ports[i].name));
      inputs[i] = Value::tensor(ports[i].dtype, shape);
    }
  }

  std::shared_ptr<const Executor> model_;
  Ints sources_, shown_;
  Signature ports_;
  mutable std::mutex mutex_;
  mutable std::vector<Value> state_;
};

}  // namespace

Ints state_by_names(const Signature& ports) {
  return map(ports.inputs, [&](const Port& input) -> int64_t {
    std::vector<std::string> names = {input.name};
    for (std::string_view past : {"past_key_values", "past"}) {
      if (size_t at = input.name.find(past); at != std::string::npos)
        names.push_back(std::string(input.name).replace(at, past.size(), "present"));
    }
    auto found =
        std::ranges::find_if(ports.outputs, [&](const Port& output) { return contains(names, output.name); });
    return found != ports.outputs.end() ? found - ports.outputs.begin() : -1;
  });
}

std::shared_ptr<Executor> make_session(std::shared_ptr<const Executor> model, Ints sources,
                                       std::vector<Value> first) {
  return std::make_shared<Session>(std::move(model), std::move(sources), std::move(first));
}

Value owned(const Value& output) {
  return output.kind() == ValueKind::Tensor && expect<TensorObject>(output, "").borrowed ? copy_of(output)
                                                                                         : output;
}

}  // namespace ferrule::runtime
