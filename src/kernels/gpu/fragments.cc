#include "kernels/gpu/fragments.h"

#include "loop/team.h"

namespace ferrule::kernels::gpu {
namespace {

using loop::IntrinsicKind;

/// A load, unless it is 0.
struct GuardedLoad {
  Expr load, is_present = arith::boolean(true);

  explicit GuardedLoad(Expr element) : load(std::move(element)) {
    for (; load->op == arith::Op::If && load->args[2] == like(load, 0); load = Expr(load->args[1]))
      is_present = is_present && load->args[0];
  }
};

}  // namespace

bool StagedMatrix::is_copied(const Exprs& elements) {
  GuardedLoad first(elements[0]);
  if (first.load->op != arith::Op::Load || first.load->args[1] % std::ssize(elements) != 0) return false;
  return std::ranges::all_of(iota(1, std::ssize(elements)), [&](int64_t i) {
    GuardedLoad own(elements[i]);
    return own.is_present == first.is_present &&
           own.load == load(first.load->args[0], first.load->args[1] + i);
  });
}

void StagedMatrix::fill(const Expr& stage, const Expr& row, const Expr& chunk, const Exprs& elements) {
  Expr place = place_of(stage, row, chunk);
  if (GuardedLoad first(elements[0]); is_copied(elements)) {
    return b_.intrinsic(IntrinsicKind::CopyAsync,
                        {memory_, place, first.load->args[0], first.load->args[1], first.is_present});
  }
  Exprs x = compute_together(b_, elements);
  for (size_t i = 0; i < chunk_words; ++i) {
    b_.store(memory_, place + static_cast<int64_t>(i),
             x.size() == chunk_words ? loop::to_bits(x[i]) : loop::pack_halves(x[2 * i], x[2 * i + 1]));
  }
}

StagedMatrix::Quarter StagedMatrix::own_quarter() const {
  Expr inner = b_.thread() / 8 % 2, outer = b_.thread() / 16 % 2;
  return side_ == Side::Left ? Quarter{inner, outer} : Quarter{outer, inner};
}

Exprs StagedMatrix::square(const Expr& stage, const Expr& row, const Expr& chunk) {
  auto [line, depth] = own_quarter();
  return load_matrices(place_of(stage, row + line * 8 + b_.thread() % 8, chunk + depth),
                       /*transposes=*/false);
}

Exprs StagedMatrix::turned_square(const Expr& stage, const Expr& row, const Expr& chunk) {
  auto [line, depth] = own_quarter();
  return load_matrices(place_of(stage, row + depth * 8 + b_.thread() % 8, chunk + line), /*transposes=*/true);
}

Expr StagedMatrix::start_of_row(const Expr& stage, const Expr& row, const Expr& band) const {
  return start_ +
         (stage * rows_ * chunks_ + (band * rows_ + row) * std::min(chunks_, band_chunks)) * chunk_words;
}

/// Its fields count chunks: the start, the distance between bands, and that between eights of rows. The
/// hardware then moves the chunks of each row just as `place_of` does.
Expr StagedMatrix::descriptor(const Expr& stage, const Expr& row, const Expr& chunk) const {
  constexpr int64_t swizzles_128_bytes = int64_t{1} << 62;
  int64_t fields = int64_t{rows_} * band_chunks << 16 | int64_t{8} * band_chunks << 32 | swizzles_128_bytes;
  Expr start = start_of_row(stage, row, chunk / band_chunks) / chunk_words + chunk % band_chunks;
  return cast(DType::U64, start) + arith::integer(DType::U64, fields);
}

/// Each row has its chunks in another order, so that those in one place of eight rows share no bank.
Expr StagedMatrix::place_of(const Expr& stage, const Expr& row, const Expr& chunk) {
  int period = std::min(chunks_, band_chunks);
  Expr moved =
      b_.let_index("chunk", apply(arith::Op::Xor, {chunk % period, row / (8 / period) % period}), period);
  return start_of_row(stage, row, chunk / period) + moved * chunk_words;
}

Exprs StagedMatrix::load_matrices(const Expr& place, bool transposes) {
  Exprs words = unrolled(4, [](int64_t) { return arith::data_var("fragment", DType::U32); });
  b_.intrinsic(IntrinsicKind::LoadMatrices, {memory_, place, arith::boolean(transposes)}, words);
  return words;
}

SquareOfSums::SquareOfSums(loop::Builder& b)
    : sums(unrolled(count, [&](int64_t) { return b.local("sum", arith::real(DType::F32, 0)); })) {}

void SquareOfSums::add_product(loop::Builder& b, const Exprs& left, const Exprs& right, DType format) const {
  for (int64_t half : {0, 1}) {
    Exprs four = sublist(sums, 4 * half, 4 * half + 4);
    b.intrinsic(
        IntrinsicKind::MultiplyMatrices,
        concat(concat(left, {right[2 * half], right[2 * half + 1]}), concat(four, {format_number(format)})),
        four);
  }
}

Exprs SquareOfSums::as_square(loop::Builder& b, DType format) const {
  return unrolled(count / 2, [&](int64_t i) {
    Expr word = arith::data_var("fragment", DType::U32);
    b.intrinsic(IntrinsicKind::RoundPair, {sums[2 * i], sums[2 * i + 1], format_number(format)}, {word});
    return word;
  });
}

}  // namespace ferrule::kernels::gpu
