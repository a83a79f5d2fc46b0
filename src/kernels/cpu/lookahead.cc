#include "kernels/cpu/lookahead.h"

#include <cmath>

#include "arith/rewrite.h"
#include "kernels/cpu/tile.h"
#include "te/lower.h"

namespace ferrule::kernels {

using arith::Expr;

void Lookahead::expect(const Touched& touched, const Expr& begin, const Expr& end, int64_t products) {
  // Each takes two of the general registers.
  constexpr size_t most_stretches = 3;
  Expr position = arith::size_var("position");
  for (const Expr& read : touched(position)) {
    std::optional<arith::Linear> line = linear_in(read->args[1], position);
    if (!line || estimate(line->stride) == 0 || !te::is_harmless(read->args[1]) ||
        stretches_.size() == most_stretches)
      continue;
    auto bytes = static_cast<double>(estimate(line->stride) * byte_size(read->dtype));
    stretches_.push_back({read->args[0], b_.local("next", line->base + begin * line->stride),
                          b_.let("end", line->base + end * line->stride),
                          bytes / static_cast<double>(std::max<int64_t>(products, 1))});
  }
}

void Lookahead::advance(int64_t products) const {
  // More would queue up for the memory, and hold back the tile's own loads.
  constexpr double most_bytes = 4 * cache_line;
  for (const Stretch& stretch : stretches_) {
    double bytes =
        std::clamp<double>(stretch.bytes_per_product * static_cast<double>(products), cache_line, most_bytes);
    int64_t size = byte_size(stretch.buffer->dtype), elements = ceil_div(std::lround(bytes), size);
    b_.when(stretch.next < stretch.end, [&] {
      for (int64_t i = 0; i < elements; i += cache_line / size) b_.prefetch(stretch.buffer, stretch.next + i);
      b_.assign(stretch.next, stretch.next + elements);
    });
  }
}

}  // namespace ferrule::kernels
