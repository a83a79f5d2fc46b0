#pragma once

// A convolution's image that is a formula, such as a padded activation. The lines under each block of pixels
// are computed into scratch memory just before the block needs them, so the image never exists. A *line* is
// all that lies at one position of the first spatial axis.

#include "kernels/cpu/contraction.h"
#include "ops/core/window.h"

namespace ferrule::kernels {

class ImageBand {
 public:
  /// The last two are the shapes of the weights and of the result.
  ImageBand(loop::Builder& b, const te::Tensor& image, const ops::Conv& conv, const Exprs& weights,
            const Exprs& result, const Target& target);

  /// The pixels in a block, for its lines to stay in the cache and to outnumber those that it shares.
  Expr pixels_per_block() const;
  /// For the pixels from `first` to `last`, which are at most `most`.
  void compute(const Index& first, const Index& last, const Expr& most);
  /// For the lines of the block after that.
  const Lookahead& lookahead() const { return lookahead_; }
  /// The load of an element of the image, from the lines that were computed last.
  Expr operator()(const Index& index) const { return load(lines_, flatten(index, image_.shape()) - origin_); }

 private:
  Expr line_length() const { return product(sublist(image_.shape(), 2, image_.rank())); }
  Expr pixels_in_line() const { return max(product(sublist(pixels_, 2, std::ssize(pixels_))), 1); }
  Expr most_lines(const Expr& pixels) const;

  loop::Builder& b_;
  const Target& target_;
  Lookahead lookahead_;
  te::Tensor image_;
  Exprs pixels_;
  int64_t products_;    ///< For each line of the image.
  Expr stride_, span_;  ///< Of the window, in lines.
  Expr lines_, origin_ = 0;
};

}  // namespace ferrule::kernels
