#include "ops/reference.h"

namespace ferrule::ops {

std::vector<Chapter> reference() {
  return {
      {"Element by element",
       {
           {"add sub mul minimum maximum", "a, b",
            "`minimum` and `maximum` give NaN if either operand is NaN."},
           {"div rem", "a, b",
            "A quotient of integers rounds toward zero, and the remainder has the sign of `a`."},
           {"floordiv floormod", "a, b",
            "The quotient of integers rounds down, and the remainder has the sign of `b`."},
           {"floor_divide mod power", "a, b", "As in numpy, for integers or floats."},
           {"pow atan2 logaddexp", "a, b",
            "For floats. `logaddexp` is `log(exp(a) + exp(b))`, without overflow."},
           {"eq ne lt le gt ge", "a, b", "Comparisons, which give bools."},
           {"and or xor", "a, b", "Logical for bools, and bitwise for integers."},
           {"not", "x", "Logical for bools, and bitwise for integers."},
           {"shl shr", "a, b", "Shifts `a` by `b` bits. `shr` keeps the sign of a signed integer."},
           {"where", "condition, a, b", "`a` where the condition holds, and `b` elsewhere."},
           {"neg abs sign sqrt rsqrt", "x", "`rsqrt` is `1 / sqrt(x)`."},
           {"floor ceil trunc round round_away", "x",
            "`round` takes a half to the even side, and `round_away` away from zero."},
           {"isnan isinf isfinite", "x", "Tests, which give bools."},
           {"exp expm1 log log1p log2 log10 erf erfc lgamma", "x", "As in C."},
           {"sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh", "x", "As in C."},
           {"relu sigmoid softplus selu gelu gelu_tanh", "x",
            "Activations. `gelu` is exact, and `gelu_tanh` is its usual approximation."},
           {"cast", "x", "Converts each element to the dtype `to`."},
           {"bitcast", "x", "Keeps the bits, as another dtype of the same width."},
       }},
      {"Reductions",
       {
           {"sum prod mean", "x",
            "Over `axis`, or all elements if it is left out. An empty list reduces nothing. The dtype stays: "
            "sums of integers wrap, and their mean is rounded toward zero."},
           {"min max", "x", "Likewise. They give NaN if there is one, and refuse an empty axis."},
           {"variance std", "x",
            "Likewise, dividing by the number of elements. Integers are computed in f64 and rounded toward "
            "zero."},
           {"median", "x",
            "The lower middle element, or NaN if there is one. Along one named axis it gives a pair: the "
            "elements and their positions. It refuses an empty axis."},
           {"argmin argmax", "x",
            "The position of the extreme, counted in row-major order over several axes. Of equal elements it "
            "takes the first, or with `last` the last."},
           {"cumsum cumprod", "x",
            "Running totals along `axis`, or along all elements in order. With `exclusive`, each leaves out "
            "its own element. They have the operand's dtype unless `dtype` is given."},
           {"reduce", "x",
            "Combines along `axes`, which must rise and stay with size 1. `combine` is `add`, `mul`, `min` "
            "or `max`."},
           {"scan", "x", "Running totals along `axis`, with the same choices of `combine`."},
           {"softmax log_softmax", "x", "Along `axis`."},
       }},
      {"Shapes",
       {
           {"shape_of", "x", "The sizes, as a vector of i64."},
           {"reshape", "x", "The same elements, in row-major order, with another shape."},
           {"broadcast", "x", "Broadcasts the operand against `shape`."},
           {"transpose", "x", "Axis i of the result is axis `order[i]` of the operand."},
           {"squeeze", "x", "Removes axes of size 1: those that are named, or else all."},
           {"expand_dims", "x", "Adds axes of size 1, at these positions of the result."},
           {"flip", "x", "Reverses the axes that are named, or else all."},
           {"slice", "x", "Along each axis, takes `sizes` elements from `starts`, `steps` apart."},
           {"strided_slice", "x", "Python's `start:end:step` along each of `axes`."},
           {"pad", "x, fill",
            "Extends each axis, or crops it by a negative amount. `mode` is `constant`, which uses the "
            "scalar `fill`, or `edge`, `reflect` or `wrap`."},
           {"concat concatenate", "parts...",
            "Joins along `axis`. `concat` takes up to 32 operands, and `concatenate` any number."},
           {"stack", "parts...", "Joins along a new axis, which has the position `at` in the result."},
           {"split", "x", "A tuple of the pieces between the positions `at`."},
           {"tile", "x", "The whole tensor, `repeats` times along each axis."},
           {"repeat", "x", "Each element along `axis`, `count` times over."},
           {"dilate", "x", "Puts `step - 1` zeros between the elements along each axis."},
           {"triangle", "x, diagonal",
            "Keeps one triangle of each matrix, and zeros the rest. Diagonal 0 is the main one, and positive "
            "ones lie above it."},
           {"iota", "", "An i64 tensor in which each element is its own position along `axis`."},
           {"arange", "start, end, step", "The numbers from `start`, `step` apart, that come before `end`."},
           {"values", "", "A small tensor whose elements are expressions of sizes."},
       }},
      {"Indices and order",
       {
           {"take", "x, indices",
            "Replaces `axis` by the axes of the indices, as `numpy.take` does. A negative index counts from "
            "the end, and one that is out of range fails the run. So it is in the next four."},
           {"take_along", "x, indices",
            "Has the shape of the indices, each of which gives one element's position along `axis`."},
           {"gather_nd", "x, indices",
            "The last axis of the indices holds coordinates in the axes that follow the `batch` shared "
            "ones."},
           {"scatter_nd", "x, indices, updates",
            "`x`, with the updates written in order where `gather_nd` would read. They replace, unless "
            "`combine` is `add`, `mul`, `min` or `max`. The coordinates address the leading axes, or "
            "`axes`."},
           {"scatter_along", "x, indices, updates", "Likewise, where `take_along` would read."},
           {"nonzero", "x",
            "A row of coordinates for each element that is not zero, as `numpy.argwhere` gives."},
           {"argsort", "x", "The positions that sort `axis`, as `sort` would."},
           {"sort", "x",
            "Sorts along `axis`. Equal elements keep their order, and NaN counts as the "
            "largest."},
           {"searchsorted", "sorted, x",
            "For each element of `x`, how many in the last axis of `sorted` are less, or with `right` not "
            "greater."},
       }},
      {"Products and windows",
       {
           {"matmul", "a, b",
            "Multiplies the matrices in the last two axes, and broadcasts the axes before them."},
           {"matrix_product", "a, b", "Like `matmul`, but it also takes vectors."},
           {"einsum", "operands...", "As in numpy."},
           {"inverse determinant", "a",
            "For small square matrices in the last two axes. `inverse` refuses a singular one."},
           {"solve", "a, b",
            "The matrices `x` for which `matmul(a, x)` is `b`. It too refuses a singular `a`."},
           {"conv", "x, weights",
            "Cross-correlates, with `before` and `after` zeros of padding. The weights are `[window..., "
            "channels / groups, filters]`."},
           {"conv_transpose", "x, weights",
            "The transpose of `conv`, so padding is taken off the result. The weights are `[window..., "
            "channels, filters / groups]`."},
           {"pool", "x", "Combines the elements of each window, as `reduce` does. Padding takes no part."},
           {"max_pool", "x",
            "The largest element of each window. With `ceil`, the number of windows rounds up."},
           {"mean_pool", "x", "The mean of each window. With `count_padding`, the padding counts as zeros."},
           {"adaptive_pool", "x",
            "Pools each spatial axis to one of `sizes`, by `mean` or `max`. Of n elements, window i of m "
            "reaches from `i * n / m` to `(i + 1) * n / m`, both rounded outward."},
           {"resize", "x",
            "Resamples to `shape`. The choices are those of ONNX's Resize. Without `scales`, each is the "
            "ratio of the sizes."},
       }},
      {"Layers",
       {
           {"nn.linear", "x, weights, [bias]",
            "`x @ weights.T + bias`. The weights are `[outputs, inputs]`."},
           {"nn.attention", "q, k, v, [mask], [begin, end], [sinks]",
            "`softmax(scale * q @ k.T) @ v` on `[batch..., head, position, feature]`. The scale is `1 / "
            "sqrt(features)` by default. With fewer heads of keys, each serves a group of queries' heads. "
            "The `has_` flags say which operands follow, and those broadcast against the scores. A mask "
            "holds bools that say which keys are seen, or floats to add. A query sees only the keys from "
            "`begin` up to `end`, which is how causal masks and windows are given. A sink is the score of "
            "one more key, whose value is zero. `soft_cap` bounds the scores with tanh, and `hidden_score` "
            "replaces minus infinity under a bool mask. The `zero_if_` flags give zeros, and not NaN, to a "
            "query that sees nothing or has a NaN score."},
           {"nn.rotary", "x, cos, sin",
            "Turns pairs of features by angles. The two of a pair are neighbours if `interleaved`, and "
            "otherwise all the first ones come first. Features beyond the pairs stay as they are."},
           {"standardize", "x",
            "Subtracts the mean over `axis` and divides by the deviation, as a layer norm does. Without "
            "`centres` it divides by the root mean square."},
           {"nn.moments", "x", "The mean and the variance that `standardize` finds, as a pair."},
           {"nn.standardize_groups", "x",
            "Standardises `[batch, channel, spatial axes...]` over the spatial axes and each group of "
            "channels."},
           {"batch_norm", "x, scale, shift, mean, variance",
            "The last four have an element for each position of `axis`."},
           {"lrn", "x",
            "Divides by `(bias + alpha * s) ^ beta`, where s sums the squares of `size` neighbouring "
            "channels."},
           {"nn.lstm_cell", "sums, cell",
            "From the sums of the input, forget, candidate and output gates, side by side, to the next "
            "hidden state and cell."},
           {"nn.gru_cell", "fed, kept, hidden",
            "From the input's and the hidden state's shares of the reset, update and candidate sums, each "
            "side by side, to the next hidden state."},
           {"quant.dequantize", "levels, scale, [zero, [offset]]",
            "`(levels - zero) * scale + offset`. Only the low `bits` of a level count, unless that is 0. The "
            "other operands broadcast, or have one element for each `block` along `axis`."},
           {"quant.allow_rounding", "x",
            "`x` itself. A matmul of it with constant weights from `quant.dequantize` may round each block "
            "of 16 or 32 elements of a row to 8 bits, and then multiplies integers. On tensor cores it "
            "rounds both factors to bf16."},
           {"quant.quantize", "x, scale, [zero]",
            "The nearest levels of dtype `to`. Halves go to the even side, and it saturates."},
       }},
      {"Detection",
       {
           {"nms", "boxes, scores, most, limits",
            "Greedy non-maximum suppression. The boxes are `[..., n, 4]`, as two opposite corners, and a "
            "leading axis of size 1 is shared. The "
            "limits are the overlap that drops a box, the score that it must exceed, and the sigma of soft "
            "suppression or 0. It gives the score with which each box was chosen, or minus infinity."},
           {"multibox_prior", "features",
            "Anchor boxes for a map of `[batch, channels, height, width]`, as `f32[1, boxes, 4]`: left, top, "
            "right and bottom, in fractions of the picture. Each position has a box for each size, and then "
            "one of the first size for each ratio after the first. `steps` and `offsets` go down and then "
            "across, and a step of -1 divides the picture evenly."},
       }},
  };
}

}  // namespace ferrule::ops
