#include "kernels/cpu/image_band.h"

#include "arith/rewrite.h"
#include "kernels/cpu/transposing.h"

namespace ferrule::kernels {

ImageBand::ImageBand(loop::Builder& b, const te::Tensor& image, const ops::Conv& conv, const Exprs& weights,
                     const Exprs& result, const Target& target)
    : b_(b),
      target_(target),
      lookahead_(b),
      image_(image),
      pixels_(sublist(result, 0, std::ssize(result) - 1)),
      products_(estimate(pixels_in_line() * product(weights) / conv.strides[0])),
      stride_(conv.strides[0]),
      span_(conv.span(0, weights[0])),
      lines_(arith::data_var("band", image.dtype())) {}

Expr ImageBand::pixels_per_block() const {
  int64_t budget = target_.l2_bytes / 8 / byte_size(image_.dtype());
  Expr fitting = budget / max(line_length(), 1) - span_;
  return ceil_div(max(fitting, 2 * span_), stride_) * pixels_in_line();
}

// A block may start in the middle of a line, and may go on into later images.
Expr ImageBand::most_lines(const Expr& pixels) const {
  Expr of_result = ceil_div(pixels, pixels_in_line()) + 1;
  Expr images = min(ceil_div(of_result, max(pixels_[1], 1)) + 1, pixels_[0]);
  return min(of_result * stride_ + images * span_, images * image_.dim(1));
}

void ImageBand::compute(const Index& first, const Index& last, const Expr& most) {
  Expr height = image_.dim(1), length = line_length();
  Expr first_image = b_.let_index("first_image", first[0], pixels_[0]),
       last_image = b_.let_index("last_image", last[0], pixels_[0]);
  Expr top = b_.let_index("top", first[1] * stride_, height),
       bottom = b_.let_index("bottom", last[1] * stride_ + span_, height + 1);
  lines_ = b_.scratch("band", image_.dtype(), most_lines(most) * length);
  origin_ = (first_image * height + top) * length;

  b_.loop("image", first_image, last_image + 1, [&](const Expr& n) {
    Expr begin = b_.let_index("begin", select(eq(n, first_image), top, 0), height);
    Expr count = b_.let_index("count", select(eq(n, last_image), bottom, height) - begin, height + 1);
    te::Tensor lines =
        te::compute(concat({count}, sublist(image_.shape(), 2, image_.rank())),
                    [&](const Index& i) { return image_(concat({n}, with_entry(i, 0, begin + i[0]))); });
    te::Assignment work = te::Assignment::of(lines, lines_);
    work.offset = work.offset + (n * height + begin) * length - origin_;
    is_transposing(work, target_) ? lower_transposing(b_, work, target_, Threading::Serial)
                                  : lower_scheduled(b_, work, target_, Threading::Serial);
  });

  // At the line's first element itself, padding would hide the loads.
  Index inner =
      map(sublist(image_.shape(), 2, image_.rank()), [](const Expr& size) { return index_var("i", size); });
  auto sources = [&](const Expr& line) {
    return map(
        find_all(te::inline_reads(image_(concat({last_image, line}, inner))), arith::Op::Load),
        [&](const Expr& read) { return substitute(read, arith::pair_up(inner, Index(inner.size(), 0))); });
  };
  lookahead_.expect(sources, bottom, bottom + (ceil_div(most, pixels_in_line()) + 1) * stride_, products_);
}

}  // namespace ferrule::kernels
