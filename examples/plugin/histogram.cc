// A plugin: a library, built on its own, that adds a type of object and functions on it.

#include <ferrule/function.h>

#include <algorithm>

namespace {

using ferrule::DType;
using ferrule::ErrorKind;
using ferrule::runtime::Value;

/// Counts values in equal bins over [0, 1).
struct Histogram final : ferrule::runtime::Object {
  explicit Histogram(size_t bins) : counts(bins) {}
  std::string_view type_name() const override { return "example.Histogram"; }

  std::vector<int64_t> counts;
};

Value make_histogram(int bins) {
  if (bins < 1) ferrule::fail(ErrorKind::Value, "a histogram needs at least one bin");
  return Value::make<Histogram>(bins);
}

void add(Histogram& histogram, const Value& samples) {
  if (samples.dtype() != DType::F32 || samples.shape().size() != 1) samples.refuse("a vector of f32");
  auto bins = static_cast<double>(histogram.counts.size());
  for (float sample : std::span(static_cast<const float*>(samples.data()), samples.shape()[0])) {
    if (sample >= 0 && sample < 1) ++histogram.counts[static_cast<size_t>(sample * bins)];
  }
}

int64_t count(const Histogram& histogram, int64_t bin) {
  if (bin < 0 || bin >= std::ssize(histogram.counts)) ferrule::fail(ErrorKind::Index, "there is no such bin");
  return histogram.counts[bin];
}

Value counts(const Histogram& histogram) {
  Value tensor = Value::tensor(DType::I64, std::array{std::ssize(histogram.counts)});
  std::ranges::copy(histogram.counts, static_cast<int64_t*>(tensor.data()));
  return tensor;
}

/// Calls back with the histogram and each bin that is not empty. The callback may be in any language.
void for_each_bin(const Value& histogram, const Value& callback) {
  const std::vector<int64_t>& counts = histogram.to<Histogram>().counts;
  for (size_t bin = 0; bin < counts.size(); ++bin) {
    if (counts[bin] > 0) callback(histogram, bin);
  }
}

}  // namespace

extern "C" void ferrule_plugin() {
  using ferrule::runtime::make_function;
  using ferrule::runtime::register_function;
  register_function("histogram.make", make_function(make_histogram));
  register_function("histogram.add", make_function(add));
  register_function("histogram.count", make_function(count));
  register_function("histogram.counts", make_function(counts));
  register_function("histogram.for_each_bin", make_function(for_each_bin));
}
