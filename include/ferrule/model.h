#pragma once

// ferrule.h for C++17: the same calls, with ownership and exceptions.

#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "ferrule/ferrule.h"

namespace ferrule {

class Failure : public std::runtime_error {
 public:
  Failure(ferrule_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  ferrule_status status() const { return status_; }

 private:
  ferrule_status status_;
};

/// For the dtypes that C++ has.
template <class T>
constexpr ferrule_dtype dtype_for() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no dtype has this type");
  if (std::is_same_v<std::remove_const_t<T>, bool>) return FERRULE_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? FERRULE_F32 : FERRULE_F64;
  int doublings = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
  return static_cast<ferrule_dtype>((std::is_signed_v<T> ? FERRULE_I8 : FERRULE_U8) + doublings);
}

/// A dense row-major array that something else owns. The default one leaves an optional input out.
class TensorView {
 public:
  TensorView() = default;
  TensorView(const void* data, ferrule_dtype dtype, std::vector<int64_t> shape)
      : data_(data), dtype_(dtype), shape_(std::move(shape)) {}
  template <class T>
  TensorView(const T* data, std::vector<int64_t> shape)
      : TensorView(data, dtype_for<T>(), std::move(shape)) {}

  ferrule_dtype dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  size_t size() const {
    size_t count = 1;
    for (int64_t extent : shape_) count *= static_cast<size_t>(extent);
    return count;
  }
  /// Throws unless the elements are of this type. `void` takes any.
  template <class T = void>
  const T* data() const {
    if constexpr (!std::is_void_v<T>) {
      if (dtype_for<T>() != dtype_) throw Failure(FERRULE_ERROR_TYPE, "the tensor has another dtype");
    }
    return static_cast<const T*>(data_);
  }

 private:
  const void* data_ = nullptr;
  ferrule_dtype dtype_ = FERRULE_NONE;
  std::vector<int64_t> shape_;
};

/// The outputs of one run, in order. Copies share them.
class Results {
 public:
  explicit Results(ferrule_results* owned) : owner_(owned, ferrule_results_free) {
    while (const ferrule_tensor* next = ferrule_result(owned, views_.size()))
      views_.emplace_back(next->data, next->dtype,
                          std::vector<int64_t>(next->shape, next->shape + next->rank));
  }

  size_t size() const { return views_.size(); }
  const TensorView& operator[](size_t index) const { return views_.at(index); }
  auto begin() const { return views_.begin(); }
  auto end() const { return views_.end(); }

 private:
  std::shared_ptr<ferrule_results> owner_;
  std::vector<TensorView> views_;
};

/// Copies share the loaded model, and any number of threads may run it at once.
class Model {
 public:
  /// As `ferrule_load`, with the same flags.
  explicit Model(const std::string& path, int threads = 0, uint32_t flags = 0) {
    ferrule_model* loaded = nullptr;
    require(ferrule_load(path.c_str(), threads, flags, &loaded));
    model_ = {loaded, ferrule_model_free};
  }

  std::vector<ferrule_port> inputs() const { return list(ferrule_input); }
  std::vector<ferrule_port> outputs() const { return list(ferrule_output); }

  /// As `ferrule_session`, with the state paired by name. Copies share that state.
  Model session() const {
    ferrule_model* made = nullptr;
    require(ferrule_session(model_.get(), nullptr, &made));
    Model own = *this;
    own.model_ = {made, ferrule_model_free};
    return own;
  }

  Results run(const std::vector<TensorView>& inputs) const {
    ferrule_results* results = nullptr;
    require(ferrule_run(model_.get(), to_c(inputs).data(), inputs.size(), &results));
    return Results(results);
  }

  /// Writes to the memory that `outputs` view.
  void run_into(const std::vector<TensorView>& inputs, const std::vector<TensorView>& outputs) const {
    require(ferrule_run_into(model_.get(), to_c(inputs).data(), inputs.size(), to_c(outputs).data(),
                             outputs.size()));
  }

 private:
  static void require(ferrule_status status) {
    if (status != FERRULE_OK) throw Failure(status, ferrule_last_error());
  }

  static std::vector<ferrule_tensor> to_c(const std::vector<TensorView>& views) {
    std::vector<ferrule_tensor> tensors;
    tensors.reserve(views.size());
    for (const TensorView& view : views) {
      tensors.push_back({const_cast<void*>(view.data()), view.dtype(),
                         static_cast<int32_t>(view.shape().size()), view.shape().data()});
    }
    return tensors;
  }

  std::vector<ferrule_port> list(const ferrule_port* (*port)(const ferrule_model*, size_t)) const {
    std::vector<ferrule_port> ports;
    while (const ferrule_port* next = port(model_.get(), ports.size())) ports.push_back(*next);
    return ports;
  }

  std::shared_ptr<ferrule_model> model_;
};

}  // namespace ferrule
