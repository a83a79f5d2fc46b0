"""The emulator that stands in for a CUDA device: it computes what PTX says, and catches faulty kernels."""

import contextlib
import ctypes
from ctypes import byref, c_char_p, c_size_t, c_uint, c_uint64, c_void_p

import ml_dtypes
import numpy as np
import pytest

import ferrule
from devices import EMULATOR, is_emulated, why_missing
from ferrule import ir, ops

pytestmark = pytest.mark.skipif(not EMULATOR.exists(), reason="the emulator is not built; run ./dev setup")

# Each thread has its number in %t, and the address of its own 64 bytes of the array in %mine.
KERNEL = """
.version 7.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 tile[];
.visible .entry probe(.param .u64 array) .maxntid 64, 1, 1 .minnctapersm 2
{
  .local .align 16 .b8 stack[16];
  .reg .pred %p, %q;
  .reg .b16 %h<4>;
  .reg .b32 %t, %slot, %r<16>;
  .reg .b64 %array, %mine, %d<4>;
  .pragma "nounroll";
  ld.param.u64 %array, [array];
  mov.u32 %t, %tid.x;
  mad.wide.u32 %mine, %t, 64, %array;
  mov.u32 %slot, tile;
  mad.lo.u32 %slot, %t, 16, %slot;
  // begin inline asm
  BODY
  // end inline asm
  ret;
}"""


class DriverError(Exception):
    pass


class KernelNode(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", c_void_p),
        ("unused", c_void_p * 3),
    )


class Driver:
    def __init__(self):
        why_missing("cuda")  # A real driver must be opened first, or the emulator would take its name.
        self.library = ctypes.CDLL(str(EMULATOR))

    def __call__(self, name, *args):
        if status := getattr(self.library, name)(*args):
            self.library.cuGetErrorString(status, byref(message := c_char_p()))
            raise DriverError(message.value.decode())

    def make(self, name, *args):
        self(name, byref(handle := c_void_p()), *args)
        return handle

    def load(self, body):
        module = self.make("cuModuleLoadData", KERNEL.replace("BODY", body).encode())
        return self.make("cuModuleGetFunction", module, b"probe")

    @contextlib.contextmanager
    def parameters(self, array, upload=True):
        """Those of a kernel that works on the array in place."""
        size, host = c_size_t(array.nbytes), c_void_p(array.ctypes.data)
        address = self.make("cuMemAlloc_v2", size)
        if upload:
            self("cuMemcpyHtoDAsync_v2", address, host, size, None)
        yield (c_void_p * 1)(ctypes.addressof(address))
        self("cuMemcpyDtoHAsync_v2", host, address, size, None)
        self("cuMemFree_v2", address)

    def run(self, body, rows=None, threads=32, blocks=1, shared=1024):
        """Gives each thread's 16 words, which start as its row, or else unwritten."""
        words = np.zeros((threads, 16), np.uint32)
        if rows is not None:
            given = np.ascontiguousarray(rows).reshape(threads, -1).view(np.uint8)
            words.view(np.uint8)[:, : given.shape[1]] = given
        with self.parameters(words, upload=rows is not None) as parameters:
            self(
                "cuLaunchKernel", self.load(body), blocks, 1, 1, threads, 1, 1, shared, None, parameters, None
            )
        return words


@pytest.fixture
def cuda():
    driver = Driver()
    driver("cuCtxPushCurrent_v2", driver.make("cuDevicePrimaryCtxRetain", 0))
    yield driver
    driver.make("cuCtxPopCurrent_v2")


@pytest.mark.parametrize(
    ("access", "counts"),
    [
        ("ld.global.u32 %r0, [%mine]", "wanted=128 moved=1024 passes=0 conflicts=0"),
        ("ld.global.u32 %r0, [%array]", "wanted=4 moved=32 passes=0 conflicts=0"),
        ("st.shared.u32 [%slot], %t", "wanted=0 moved=0 passes=4 conflicts=3"),
        ("st.shared.v4.u32 [%slot], {%t, %t, %t, %t}", "wanted=0 moved=0 passes=4 conflicts=0"),
        ("cp.async.cg.shared.global [%slot], [%mine], 16", "wanted=512 moved=1024 passes=4 conflicts=0"),
    ],
)
def test_the_profile_counts_sectors_and_bank_conflicts(cuda, monkeypatch, tmp_path, access, counts):
    monkeypatch.setenv("FERRULE_EMULATOR_PROFILE", str(tmp_path / "profile"))
    cuda.run(f"{access};")
    assert (
        tmp_path / "profile"
    ).read_text() == f"probe blocks=1 threads=32 instructions=7 longest=7 {counts}\n"


# ---- Instructions ----


@pytest.mark.parametrize(
    ("code", "want"),
    [
        ("prmt.b32 %r0, 0x33221100, 0x776655C4, 0x7C41", 0x77FFC411),
        ("bfe.u32 %r0, 0xABCD, 4, 8", 0xBC),
        ("bfe.s32 %r0, 0xABCD, 4, 8", -0x44),
        ("bfe.s32 %r0, 0x80000000, 28, 8", -8),
        ("bfe.s32 %r0, -1, 4, 0", 0),
        ("bfi.b32 %r0, 0xFAB, 0x11111111, 8, 8", 0x1111AB11),
        ("shf.l.wrap.b32 %r0, 0xAB000000, 0x12, 40", 0x12AB),
        ("shf.r.clamp.b32 %r0, 0xAB, 0x12, 40", 0x12),
        ("lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A", 0x6A),
        ("shl.b32 %r0, 1, 32", 0),
        ("shr.s32 %r0, -5, 99", -1),
        ("mul.hi.s32 %r0, -2, 0x7FFFFFFF", -1),
        ("mul.hi.u64 %d0, -1, 16; cvt.u32.u64 %r0, %d0", 15),
        ("mul.wide.s16 %r0, -300, 300", -90000),
        ("mad.wide.u16 %r0, -1, 2, 3", 0x20001),
        ("div.s32 %r0, 0x80000000, -1", 0x80000000),
        ("rem.s32 %r0, -7, 3", -1),
        ("add.s16 %h0, 0x7FFF, 1; cvt.s32.s16 %r0, %h0", -0x8000),
        ("clz.b64 %r0, 1", 63),
        ("popc.b32 %r0, -2", 31),
        ("brev.b32 %r0, 6", 0x60000000),
        ("mov.b32 {%h0, %h1}, 0x1234ABCD; mov.b32 %r0, {%h1, %h0}", 0xABCD1234),
        ("mov.b32 %r1, 1; { .reg .b32 t, %r1; mov.b32 %r1, 2; } mov.b32 %r0, %r1", 1),
        ("cvt.rn.f16x2.f32 %r0, 0f3F800000, 0fC0000000", 0x3C00C000),
        ("cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000", 0x3F803F82),
        ("cvt.rna.tf32.f32 %r0, 0f3F801000", 0x3F802000),
        ("cvt.rzi.s32.f32 %r0, 0f7F800000", 2**31 - 1),
        ("cvt.rzi.u32.f32 %r0, 0fC0000000", 0),
        ("cvt.rni.s32.f32 %r0, 0f40200000", 2),
        ("cvt.rz.f32.s32 %r0, 0x7FFFFFFF", 2.0**31 - 128),
        ("cvt.rn.f32.u64 %r0, 0x8000008000000001", 2.0**63 + 2**40),
        ("ex2.approx.f32 %r0, 0fC3000000", 2.0**-128),
        ("ex2.approx.ftz.f32 %r0, 0fC3000000", 0.0),
        ("div.full.f32 %r0, 0f7F000000, 0f7F000000", 1.0),
        ("div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0.0),
        ("sqrt.rn.f32 %r0, 0fBF800000", 0x7FFFFFFF),
        ("max.f32 %r0, 0f7FC00000, 0f3F800000", 1.0),
        ("max.NaN.f32 %r0, 0f3F800000, 0f7FC00000", 0x7FFFFFFF),
        ("min.f32 %r0, 0f00000000, 0f80000000", -0.0),
        ("copysign.f32 %r0, 0fBF800000, 0f40000000", -2.0),
        ("testp.subnormal.f32 %p, 0f00000001; selp.b32 %r0, 1, 0, %p", 1),
        ("setp.ltu.f32 %p|%q, 0f7FC00000, 0f00000000; selp.b32 %r0, 1, 0, %p; @%q mov.b32 %r0, 2", 1),
        ("mov.pred %p, 0; setp.gt.and.s32 %p|%q, -1, 0, !%p; selp.b32 %r0, 1, 0, %q; @%p mov.b32 %r0, 2", 1),
        ("st.local.v2.b32 [stack+8], {7, 255}; cvta.local.u64 %d0, stack; ld.s8 %r0, [%d0+12]", -1),
        ("prefetch.global.L2 [%mine+9999]; mov.b32 %r0, 3", 3),
    ],
)
def test_an_instruction_gives_what_the_manual_says(cuda, code, want):
    bits = np.float32(want).view(np.uint32) if isinstance(want, float) else want % 2**32
    assert hex(cuda.run(f"{code}; st.global.b32 [%mine], %r0;")[0, 0]) == hex(bits)


@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_narrowing_rounds_in_each_mode(cuda, rng, mode, name, dtype):
    limits = ml_dtypes.finfo(dtype)
    exponents = rng.integers(limits.minexp - limits.nmant - 3, min(limits.maxexp + 2, 128), (64, 16))
    x = (
        rng.choice([-1, 1], (64, 16)) * (1 + rng.integers(0, 4096, (64, 16)) / 4096) * 2.0**exponents
    ).astype("f")
    step = "ld.global.nc.f32 %r0, [%mine+{0}]; cvt.{1}.{2}.f32 %h0, %r0; cvt.f32.{2} %r0, %h0;"
    body = "".join(
        f"{step.format(at, mode, name)} st.global.f32 [%mine+{at}], %r0;" for at in range(0, 64, 4)
    )
    with np.errstate(all="ignore"):
        nearest = x.astype(dtype)
        down = np.where(nearest > x, np.nextafter(nearest, dtype(-np.inf)), nearest)
        up = np.where(nearest < x, np.nextafter(nearest, dtype(np.inf)), nearest)
    want = {"rn": nearest, "rm": down, "rp": up, "rz": np.where(x > 0, down, up)}[mode]
    np.testing.assert_array_equal(cuda.run(body, x, threads=64), want.astype(np.float32).view(np.uint32))


LANE = np.arange(32)


@pytest.mark.parametrize(
    ("mode", "operands", "want"),
    [
        ("bfly", "5, 31", LANE ^ 5),
        ("idx", "3, 0x181F", LANE // 8 * 8 + 3),
        ("up", "2, 0", np.where(LANE >= 2, LANE - 2, LANE)),
        ("down", "2, 0x101F", np.where(LANE % 16 < 14, LANE + 2, LANE)),
    ],
)
def test_a_shuffle_waits_for_lanes_that_took_a_longer_way(cuda, mode, operands, want):
    body = f"""
        mov.b32 %r0, 0;
      again:
        setp.lt.u32 %p, %r0, %t;
        @%p bra detour;
        shfl.sync.{mode}.b32 %r0, %r0, {operands}, -1;
        st.global.b32 [%mine], %r0;
        ret;
      detour:
        add.u32 %r0, %r0, 1;
        bra.uni again;"""
    np.testing.assert_array_equal(cuda.run(body)[:, 0], want)


def test_tf32_matrices_are_laid_out_as_the_manual_says(cuda, rng):
    a, b, c = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(16, 8), (8, 8), (16, 8)])
    group, thread = LANE // 4, LANE % 4
    sums = [(group + row, 2 * thread + column) for row in (0, 8) for column in (0, 1)]
    fragments = [a[group + row, thread + column] for column in (0, 4) for row in (0, 8)]
    fragments += [*(c[at] for at in sums), b[thread, group], b[thread + 4, group]]
    body = """
        ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%mine];
        ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%mine+16];
        ld.global.v2.b32 {%r8, %r9}, [%mine+32];
        mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32
            {%r4, %r5, %r6, %r7}, {%r0, %r1, %r2, %r3}, {%r8, %r9}, {%r4, %r5, %r6, %r7};
        st.global.v4.b32 [%mine], {%r4, %r5, %r6, %r7};"""
    got = cuda.run(body, np.stack(fragments, 1)).view(np.float32)
    np.testing.assert_array_equal(got[:, :4].T, [(a @ b + c)[at] for at in sums])


def test_a_copy_lands_only_when_its_group_is_awaited(cuda):
    body = """
        cp.async.ca.shared.global [%slot], [%mine], 8, 4;
        cp.async.commit_group;
        cp.async.ca.shared.global [%slot+8], [%mine+8], 8;
        cp.async.commit_group;
        cp.async.wait_group 1;
        ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%slot];
        st.global.v4.b32 [%mine+16], {%r0, %r1, %r2, %r3};"""
    got = cuda.run(body, np.ones((32, 4), np.float32)).view(np.float32)
    np.testing.assert_array_equal(got[0, 4:8], [1, 0, np.nan, np.nan])


# ---- Faults in small kernels ----

WRITE = "st.shared.b32 [%slot], %t;"
READ_NEXT_LANE = "xor.b32 %r0, %slot, 16; ld.shared.b32 %r0, [%r0];"
READ_NEXT_WARP = "xor.b32 %r0, %slot, 512; ld.shared.b32 %r0, [%r0];"
LEAVE = "setp.eq.u32 %p, %t, 3; @%p ret;"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "ld.global.v2.b32 {%r0, %r1}, [%mine+4];",
            r"at `ld.global.v2.b32 {%r0, %r1}, \[%mine\+4\]`: .* aligned to 8",
        ),
        ("st.shared.b16 [%slot+1], 0;", "not aligned to 2"),
        ("cp.async.cg.shared.global [%slot], [%mine+8], 16;", "not aligned to 16"),
        ("st.global.b8 [%mine+64], 0;", "warp 1, .* offset 4096 are outside an allocation of 4096"),
        ("ld.global.b8 %r0, [%mine+-1];", "allocation"),
        ("ld.shared.b32 %r0, [%slot+16];", "outside the 1024 of shared memory"),
        ("ld.local.b32 %r0, [stack+16];", "outside the 16 of local memory"),
        ("ld.param.b32 %r0, [array+8];", "outside the 8 of param memory"),
        ("ld.global.b64 %d0, [%mine]; ld.global.b8 %r0, [%d0];", "outside an allocation"),
        (WRITE + READ_NEXT_LANE, "another thread wrote"),
        (WRITE + "bar.warp.sync -1;" + READ_NEXT_WARP, "a race"),
        (READ_NEXT_WARP + WRITE, "a race"),
        (
            "cp.async.cg.shared.global [%slot], [%mine], 16; bar.sync 0; cp.async.wait_all;" + READ_NEXT_LANE,
            "a race",
        ),
        ("setp.lt.u32 %p, %t, 32; @%p bar.sync 0; @!%p bar.sync 0;", "another barrier"),
        (LEAVE + "shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "at `shfl.*lanes 0x00000008 never come"),
        (LEAVE + "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%slot];", "never come"),
        ("frobnicate.b32 %r0, %r1;", "at `frobnicate.b32 %r0, %r1`: the instruction is unknown"),
        ("add.sat.s32 %r0, %r1, %r2;", "the modifier .sat is unknown"),
        ("add.s32 %r0, %r1, %d0;", "a register of 64 bits"),
        ("bra elsewhere;", "no such label"),
    ],
)
def test_a_faulty_kernel_fails(cuda, body, message):
    with pytest.raises(DriverError, match=f"^kernel probe.*{message}"):
        cuda.run(body, threads=64)


@pytest.mark.parametrize(
    ("body", "distance"),
    [
        (WRITE + "bar.sync 0;" + READ_NEXT_WARP, 32),
        (WRITE + "bar.warp.sync -1;" + READ_NEXT_LANE, 1),
        ("st.shared.b8 [%t], %t; ld.shared.u8 %r0, [%t];", 0),
    ],
)
def test_what_is_ordered_or_apart_is_no_race(cuda, body, distance):
    got = cuda.run(body + "st.global.b32 [%mine], %r0;", threads=64)
    np.testing.assert_array_equal(got[:, 0], np.arange(64) ^ distance)


@pytest.mark.parametrize(
    "load", ["global.f32 %r0, [%mine+4]", "shared.f32 %r0, [%slot]", "local.f32 %r0, [stack]"]
)
def test_unwritten_memory_spoils_a_result(cuda, load):
    """The second block must not see what the first left."""
    body = f"ld.{load}; st.global.f32 [%mine], %r0; {WRITE} st.local.b32 [stack], 0;"
    assert np.isnan(cuda.run(body, blocks=2).view(np.float32)[:, 0]).all()


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"threads": 65}, ".maxntid allows 64"),
        ({"threads": 1025}, "must be from 1 to 1024"),
        ({"blocks": 0}, "the grid's size in x is 0"),
        ({"shared": 49153}, "its attribute allows 49152"),
    ],
)
def test_a_launch_beyond_a_limit_fails(cuda, launch, message):
    with pytest.raises(DriverError, match=f"^kernel probe.*{message}"):
        cuda.run("", **launch)


# ---- Graphs and events ----


@pytest.mark.parametrize(
    ("edges", "want"), [([[], [0], [1]], 123), ([[], [], [0, 1]], 213), ([[], [0], []], 312)]
)
def test_nodes_that_no_edge_orders_run_latest_first(cuda, edges, want):
    append = "ld.global.u32 %r0, [%mine]; mad.lo.u32 %r0, %r0, 10, {}; st.global.u32 [%mine], %r0;"
    digits, graph, nodes = np.zeros(1, np.uint32), cuda.make("cuGraphCreate", 0), []
    with cuda.parameters(digits) as parameters:
        for digit, earlier in enumerate(edges, 1):
            node = KernelNode(
                cuda.load(append.format(digit)), (1, 1, 1), (1, 1, 1), 0, ctypes.addressof(parameters)
            )
            needs = (c_void_p * len(earlier))(*(nodes[i] for i in earlier))
            nodes.append(
                cuda.make("cuGraphAddKernelNode_v2", graph, needs, c_size_t(len(needs)), byref(node))
            )
        executable = cuda.make("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        cuda("cuGraphDestroy", graph)
        cuda("cuGraphLaunch", executable, None)
    assert digits[0] == want
    cuda("cuGraphExecDestroy", executable)
    with pytest.raises(DriverError, match="has been destroyed"):
        cuda("cuGraphLaunch", executable, None)


# ---- Faults in generated kernels ----


@pytest.mark.parametrize(
    ("target", "dtype", "plant", "message"),
    [
        ("cuda", np.float32, "bar.sync=// ", "a race"),
        ("cuda", np.float32, "fma.rn=fma.odd", "known only with .rn"),
        ("cuda", np.float32, "add.rn.f32=sub.rn.f32", None),
        ("cuda", np.float16, "cp.async.wait_group=// ", None),
        ("cuda", np.float16, ".trans=", None),
        (
            "cuda/tiny",
            np.float16,
            "wgmma.wait_group.sync.aligned 1=wgmma.wait_group.sync.aligned 2",
            "a race",
        ),
        ("cuda/tiny", np.float16, "1, 1, 1, 0, 1;=1, 1, 1, 1, 1;", None),
    ],
)
def test_a_fault_planted_in_a_matmul_is_found(monkeypatch, rng, target, dtype, plant, message):
    """Without a message, the fault gives a wrong result."""
    if not is_emulated("cuda"):
        pytest.skip("Ferrule is using a real GPU")
    arrays = rng.integers(-3, 4, (3, 256, 256)).astype(dtype)
    a, b, c = (ir.Var(name, ir.TensorType((256, 256), dtype)) for name in "abc")

    def is_right():
        model = ferrule.compile(ir.Function([a, b, c], ops.matmul(a, b) + c), target=target)
        return np.array_equal(model(*arrays), arrays[0] @ arrays[1] + arrays[2])

    assert is_right()
    monkeypatch.setenv("FERRULE_EMULATOR_PLANT", plant)
    if message is None:
        assert not is_right()
    else:
        with pytest.raises(ferrule.UnsupportedError, match=f"kernel .* at `.*{message}"):
            is_right()
