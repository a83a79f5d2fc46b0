"""For each family of PyTorch's operators: a function that calls them, and its operands."""

import math

import torch
from torch.nn import functional as nn

from torch_checks import normal

aten = torch.ops.aten
X, Y, PICTURES = normal(3, 5), normal(5), normal(2, 4, 7, 9)
ODD = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, -1.5, 2.5, -0.25, 1.0, 30.0, -30.0])
WHOLE, DIVISORS = torch.tensor([19, -19, 7, -8, 0]), torch.tensor([7, 7, -2, -3, 5], dtype=torch.int32)
MASK = X > 0
CASES = {}


def case(*operands):
    def add(function):
        CASES[function.__name__] = function, operands
        return function

    return add


@case(ODD, WHOLE)
def functions_of_one_operand(x, i):
    names = """
        abs acos acosh angle asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac isinf
        isnan lgamma log log10 log1p log2 logical_not neg reciprocal relu round rsqrt sigmoid sign signbit
        sin sinh sqrt tan tanh trunc
    """
    of_integers = i.sqrt(), i.abs(), i.floor(), i.sign(), i.sigmoid(), ~i
    return [getattr(torch, name)(x) for name in names.split()], x.round(decimals=1), of_integers


@case(X * 4)
def activations(x):
    plain = nn.elu, nn.selu, nn.gelu, nn.silu, nn.mish, nn.hardswish, nn.hardsigmoid, nn.relu6, nn.softplus
    others = nn.gelu(x, approximate="tanh"), nn.leaky_relu(x, 0.2), nn.celu(x, 2), nn.prelu(x, x[0])
    return [f(x) for f in plain], others, x.softmax(0), x.log_softmax(-1), x[0, 0].softmax(0)


@case(ODD[:, None], ODD)
def functions_of_two_operands(a, b):
    names = "add sub mul div atan2 copysign fmax fmin fmod hypot maximum minimum pow eq ne lt le gt ge"
    powers = [a**exponent for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5)]
    return [getattr(torch, name)(a, b) for name in names.split()], powers, 2**a, a.clamp(b, b + 1)


@case(WHOLE, DIVISORS, Y * 9)
def division(i, j, x):
    rounded = [torch.div(a, j, rounding_mode=mode) for a in (i, x) for mode in (None, "floor", "trunc")]
    return rounded, i % j, i.fmod(j), x % -1.5, 7 % j, i // 2, i**2, j ** j.abs()


@case(WHOLE, DIVISORS, MASK)
def bits(i, j, m):
    return i & j, i | 6, i ^ j, i << 3, i >> j.abs(), i >> 70, m + m[0], m * m[0], m & ~m[0], m.logical_xor(i)


@case(
    Y, Y.half(), Y.bfloat16(), WHOLE, WHOLE.byte(), WHOLE.char(), MASK, torch.tensor(2.5, dtype=torch.float64)
)
def promotion(x, h, b, i, u, c, m, scalar):
    sums = h + b, u + c, i + h, h * scalar, i * scalar, x + scalar, m + 1, m * 2.5, u * 3, i.add(u, alpha=2)
    comparisons = i >= 2.5, u > c, h == x, i < scalar, m == 1, u == -19, u < 300, c > 200
    joined = (
        torch.cat([i, x]),
        torch.where(m, i, 0.5),
        torch.stack([u, c]),
        i.clamp(-1.5, 2.5),
        h * 2**-10 * 1e6,  # A half cannot hold the last factor, and the first product is exact.
    )
    totals = u.sum(), m.sum(0), c.cumsum(0), i.mean(dtype=torch.float32), h.sum(), u.prod()
    return sums, comparisons, joined, totals, x.to(torch.int16), x.bool(), x.view(torch.int32)


@case(X, WHOLE)
def creation(x, i):
    ranges = torch.arange(5), torch.arange(9, -2, -3), torch.arange(0, 1, 0.3), torch.linspace(-1, 1, 7)
    filled = (
        torch.full((2, 0), 3),
        torch.ones_like(i),
        x.new_zeros(2),
        torch.eye(3, 4),
        torch.tensor([1.5, 2]),
    )
    return ranges, filled, x.clone().copy_(i), x.clone().fill_(i[0]), nn.dropout(x, 0.5, training=False)


@case(PICTURES, ODD, X[:0])
def reductions(x, odd, empty):
    totals = x.sum((0, -1)), x.mean(1, keepdim=True), x[0, 0].prod(0), x.amax((1, 2)), x.min(), x.logsumexp(2)
    spreads = (
        x.var(),
        x.std((0, 2), correction=0),
        torch.var_mean(x, 1),
        [x.norm(p, 3) for p in (0, 1, 2, 3, math.inf)],
    )
    truths = (x > 2).any(), (x > -1).all(1), x.any(dim=()), empty.any(0), empty.sum(0), empty.mean(0)
    places = x.argmax(), x.argmin(2, keepdim=True), x.max(1), odd.min(0), odd[0].argmax(0)
    running = x.cumsum(1), x.cumprod(0), odd.flip(0).cummax(0), (x > 0).cummin(3)
    return totals, spreads, truths, places, running, torch.cdist(x[0], x[1], 1), torch.pdist(x[0, 0])


@case(X, X.round(), Y)
def ordering(x, ties, y):
    ranked = x.sort(0, descending=True), ties.sort(stable=True), x.topk(2), x.topk(1, 0, largest=False)
    edges = torch.arange(-1.0, 2, device=x.device)
    found = torch.searchsorted(y.sort()[0], x), torch.bucketize(ties, edges, right=True)
    return ranked, x.kthvalue(2), x.median(), x.median(1), found


@case(torch.tensor([[3, 1, 1], [0, 7, 3], [3, 1, 1]]), X)
def counting(i, x):
    both = {"return_inverse": True, "return_counts": True}
    distinct = i.unique(), i.unique(**both), i.unique(dim=0, **both), i.unique_consecutive(**both)
    return distinct, i[1].bincount(), x.histc(4), x.histc(3, -1, 1)


@case(PICTURES)
def shaping(x):
    views = (
        x.view(-1, 63),
        x.permute(3, 0, -2, 1),
        x[0, 0].t(),
        x[:1].squeeze(),
        x[:, :1].expand(3, -1, 5, -1, -1),
    )
    pieces = x[:, -3:, 1:100:2, :-9], x[-1], x.split([2, 0, 5], 2), x.chunk(2, -1), x.unbind(0)
    moved = (
        x.flip(0, -1),
        x.roll(2, 3),
        x.repeat(2, 1, 1, 1, 2),
        x.tril(-1),
        x.triu(2),
        nn.pixel_shuffle(x, 2),
    )
    padded = [nn.pad(x, (2, 1, -1, 3), mode) for mode in ("constant", "reflect", "replicate")]
    return (
        views,
        pieces,
        moved,
        padded,
        nn.pad(x, (1, 2, 0, 1), "circular"),
        torch.cat([x, x.new_zeros(0), x], -2),
    )


@case(PICTURES, torch.tensor([[1, 0, -1]]), torch.tensor([[3], [0]]))
def reading_at_indices(x, i, j):
    advanced = x[i], x[:, j, i], x[i, :, j], x[..., i, j], x[:, j, :, i], x[x[:, :, 0, 0] > 0], x.take(i)
    along = x.index_select(2, j[:, 0]), x[0, 0].gather(1, j), nn.embedding(j, x[0, 0]), nn.one_hot(j, 4)
    return advanced, along, x.diagonal(-1, 3, 1), x.unfold(2, 3, 2), x[0].repeat_interleave(2, 1)


@case(X, torch.tensor([[2, 0, 2], [1, 1, 0]]), MASK)
def writing_at_indices(x, i, m):
    y = x.clone()
    y[m], y[1, ::2], y[:, i[0, :2]] = 0.5, 7, x[:, :2]
    y.diagonal(1).mul_(2)
    reduced = [
        x.scatter_reduce(1, i, x, how, include_self=includes)
        for how in ("sum", "prod", "mean", "amax", "amin")
        for includes in (False, True)
    ]
    added = (
        x.index_put((i[0], i[0]), x[0, :3], accumulate=True),
        x.index_add(0, i[0], x),
        x.scatter_add(0, i, x),
    )
    masked = x.masked_fill(m[0], -math.inf), x.masked_scatter(m, x * 2)
    return y, reduced, added, masked, x.scatter(0, i, 9), x.put(i[0, :2], x[0, :2])


@case(X)
def strided_views(x):
    turned = x.t() * 2
    written = x.as_strided_scatter(x[:2, :2], (2, 2), (1, 4), 3)
    return (
        x.as_strided((4, 2), (2, 3), 1),
        x[1:].as_strided((3,), (2,)),
        turned.as_strided((5,), (2,)),
        written,
    )


@case(torch.tensor([1, 2, 0, 2, 1, 1]), torch.tensor([0, 2, 2, 5]), X)
def bags(i, offsets, table):
    plain = [nn.embedding_bag(i, table, offsets, mode=mode, padding_idx=0) for mode in ("sum", "mean", "max")]
    weighted = nn.embedding_bag(i, table, offsets, mode="sum", per_sample_weights=i * 0.5)
    return plain, weighted, nn.embedding_bag(i.view(2, 3), table)


@case(PICTURES, X, Y)
def products(x, a, v):
    plain = x @ x[0].mT, a @ v, v @ v, v @ a.T, torch.bmm(x[0], x[1].mT), (a * 9).long() @ (a.T * 9).long()
    scaled = torch.addmm(a[:, 0], a, a.T, beta=2, alpha=-1), torch.addmm(a[:, 0] * math.nan, a, a.T, beta=0)
    layers = nn.linear(x[..., :5], a, v[:3]), nn.linear(a, v), nn.bilinear(a, a, x[0, :, :5, :5], v[:4])
    return plain, scaled, layers, torch.einsum("...ij,...kj->ki", x, x), torch.einsum("ii", a[:, :3])


@case(normal(2, 4, 3, 8), normal(2, 4, 5, 8), MASK & torch.tensor([[True], [False], [True]]))
def attention(q, k, mask):
    attend, v = nn.scaled_dot_product_attention, k[..., :6].cos()
    masked = attend(q, k, v, mask), attend(q, k, v, q[:, :1, :, :5]), attend(q, k, v, is_causal=True)
    return masked, attend(q[0], k[0], v[0], scale=0.1), attend(q, k[:, :2], v[:, :2], enable_gqa=True)


@case(PICTURES, normal(4), normal(9))
def norms(x, c, w):
    last = nn.layer_norm(x, (9,), w, w), nn.layer_norm(x, (7, 9)), nn.rms_norm(x, (9,), w), nn.normalize(x)
    channels = nn.group_norm(x, 2, c, c), nn.instance_norm(x, weight=c), nn.local_response_norm(x, 3)
    batch = nn.batch_norm(x, c, c.abs()), nn.batch_norm(x, None, None, c, c, training=True)
    statistics = (
        aten.native_layer_norm(x, [9], None, w, 1e-3),
        aten.native_group_norm(x, c, None, 2, 4, 63, 2, 1e-3),
    )
    return last, channels, batch, statistics


@case(PICTURES, normal(4, 2, 3, 2), normal(4))
def convolutions(x, w, b):
    plain = nn.conv2d(x, w, b, (2, 1), (1, 2), (1, 2), 2), nn.conv2d(x[0, :2], w, padding="same")
    ranks = nn.conv1d(x[0, :, :2], w[..., 0], stride=2), nn.conv3d(x[:, None], w[:, None], padding=1)
    transposed = (
        nn.conv_transpose2d(x, w, b, 3, 1, (2, 0), 2, (1, 2)),
        nn.conv_transpose1d(x[:, :, 0], w[..., 0]),
    )
    return plain, ranks, transposed, nn.fold(nn.unfold(x, 3, stride=2), (7, 9), 3, stride=2)


@case(PICTURES)
def pools(x):
    largest = (
        nn.max_pool2d(x.round(), 3, 2, 1, (1, 2), True, True),
        nn.max_pool1d(x[0], 2),
        nn.max_pool3d(x, 2),
    )
    means = [nn.avg_pool2d(x, (2, 4), (2, 3), 1, True, *rest) for rest in ([True], [False], [True, 5])]
    adaptive = (
        nn.adaptive_avg_pool2d(x, (3, 11)),
        nn.adaptive_max_pool2d(x, (4, 2), True),
        nn.adaptive_avg_pool3d(x, 3),
    )
    overhanging = nn.avg_pool2d(x, 40, ceil_mode=True), nn.max_pool2d(x, 6, 9, 1, 2, True, True)
    return largest, means, overhanging, nn.avg_pool2d(x, (7, 9)), nn.avg_pool3d(x, 2), adaptive


@case(PICTURES)
def resampling(x):
    sizes = {"size": (10, 4)}, {"scale_factor": (1.7, 0.6)}
    modes = "nearest", "nearest-exact", "bilinear", "bicubic"
    plain = [nn.interpolate(x, mode=mode, **size) for mode in modes for size in sizes]
    options = [
        nn.interpolate(x, (3, 4), mode=mode, **{on: True})
        for mode in modes[2:]
        for on in ("align_corners", "antialias")
    ]
    return (
        plain,
        options,
        nn.interpolate(x[0], 5, mode="linear"),
        nn.interpolate(x[None], 3, mode="trilinear"),
    )


@case(PICTURES, normal(2, 3, 5, 2))
def grid_sampling(x, grid):
    options = ("bilinear", "zeros", False), ("nearest", "border", True), ("bicubic", "reflection", False)
    options += ("bilinear", "reflection", True), ("bilinear", "border", False), ("bicubic", "zeros", True)
    solid = nn.grid_sample(x[:, None], torch.cat([grid, grid[..., :1] / 2], -1)[:, None], align_corners=False)
    return [solid, *(nn.grid_sample(x, grid, *each) for each in options)]


@case(X, normal(3, 5, 2))
def complex_numbers(x, pairs):
    z, w = torch.view_as_complex(pairs), torch.polar(x.abs(), x)
    results = z * w, z / w, 2 / z, z * x + 1j, z.conj() - x, z.exp(), z @ w.T, torch.cat([z, x])[1::2].sum(0)
    return [torch.view_as_real(each) for each in results], z.abs(), z.angle(), z.conj().imag


@case(PICTURES, normal(200))
def fourier_transforms(x, sound):
    spectrum = torch.fft.rfft2(x, norm="ortho")
    frames = torch.stft(sound, 32, 8, window=torch.hann_window(32, device=x.device), return_complex=True)
    spectra = spectrum, frames, torch.fft.fftn(x, dim=(1, 3)), torch.fft.ifft(spectrum, dim=2)
    signals = torch.fft.irfft2(spectrum * 1j, (7, 9)), torch.fft.irfft(spectrum)
    windows = [torch.hann_window(size, periodic) for size in (0, 1, 7) for periodic in (False, True)]
    return [torch.view_as_real(each) for each in spectra], signals, windows


SPREAD = torch.cat(
    [ODD, torch.linspace(-25.3, 24.9, 41), torch.tensor([1e-20, 1e-4, 2.9, 3.1, 9.9, 10.1, 60])]
)
SHARES = torch.tensor(
    [0, 1e-30, 1e-8, 1e-3, 0.04, 0.11, 0.3, 0.5, 0.6, 0.9, 0.999, 0.999999, 1, 1.5, math.nan]
)


@case(SPREAD, SPREAD.double(), SHARES, SHARES.double())
def special_functions(x, x64, p, p64):
    names = "digamma entr erfcx expit gammaln i0 i0e i1 i1e log_ndtr ndtr sinc"
    special = torch.special
    inverses = [
        (q.erfinv(), (-q).erfinv(), special.ndtri(q), special.logit(q), special.xlog1py(q, q))
        for q in (p, p64)
    ]
    return [getattr(special, name)(y) for name in names.split() for y in (x, x64)], inverses


@case(normal(2, 4, 4) + torch.eye(4).flip(0) * 3, normal(2, 4, 3), normal(2, 4))
def linear_systems(a, b, v):
    linalg = torch.linalg
    solutions = (
        linalg.solve(a, b),
        linalg.solve(a, v),
        linalg.solve(a, v[0]),
        linalg.solve(a, b.mT, left=False),
    )
    triangular = [
        linalg.solve_triangular(a + 5 * torch.eye(4, device=a.device), b, upper=upper, unitriangular=upper)
        for upper in (False, True)
    ]
    determinants = linalg.det(a), linalg.det(a * 0), *linalg.slogdet(a), (a @ a.mT).logdet()
    return linalg.inv(a), a[0].double().inverse(), *linalg.inv_ex(a), solutions, triangular, determinants
