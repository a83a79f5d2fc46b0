#include "kernels/cpu/lookahead.h"

#include <cmath>

#include "arith/rewrite.h"
#include "kernels/cpu/tile.h"

namespace ferrule::kernels {

using arith::Expr;

void Lookahead::expect(const te::Tensor& tensor, const te::Index& outer, const Expr& begin, const Expr& end,
                       double products) {
  // Each takes two of the general registers.
  constexpr size_t most_stretches = 3;
  te::Index inner = map(sublist(tensor.shape(), std::ssize(outer), tensor.rank()),
                        [](const Expr& size) { return index_var("i", size); });
  arith::Substitution corner =
      arith::pair_up(sublist(inner, 1, std::ssize(inner)), te::Index(inner.size() - 1, 0));
  for (const Expr& read : find_all(te::inline_reads(tensor(concat(outer, inner))), arith::Op::Load)) {
    std::optional<arith::Linear> line = linear_in(substitute(read->args[1], corner), inner[0]);
    if (!line || estimate(line->stride) == 0 || !find_all(read->args[1], arith::Op::Load).empty() ||
        stretches_.size() == most_stretches)
      continue;
    auto bytes = static_cast<double>(estimate(line->stride) * byte_size(read->dtype));
    stretches_.push_back({read->args[0], b_.local("next", line->base + begin * line->stride),
                          b_.let("end", line->base + end * line->stride), bytes / std::max(products, 1.0)});
  }
}

void Lookahead::advance(int64_t products) const {
  // More would queue up for the memory, and hold back the tile's own loads.
  constexpr double most_lines = 4;
  for (const Stretch& stretch : stretches_) {
    auto lines = static_cast<int64_t>(std::min(
        std::ceil(stretch.bytes_per_product * static_cast<double>(products) / cache_line), most_lines));
    int64_t in_a_line = cache_line / byte_size(stretch.buffer->dtype);
    b_.when(stretch.next < stretch.end, [&] {
      for (int64_t i = 0; i < lines; ++i) b_.prefetch(stretch.buffer, stretch.next + i * in_a_line);
      b_.assign(stretch.next, stretch.next + lines * in_a_line);
    });
  }
}

}  // namespace ferrule::kernels
