import os
import re
from collections import Counter, defaultdict

import numpy as np
import pytest

import devices
import ferrule
from devices import GPUS, is_emulated, new_complaints, why_missing
from graphs import TARGETS
from programs import parse

os.environ["FERRULE_VERIFY"] = "1"


def pytest_addoption(parser):
    parser.addoption("--graphs", type=int, default=150, help="how many random graphs to check")
    parser.addoption(
        "--networks", type=int, help="how many random networks; by default, enough to meet every generator"
    )
    parser.addoption("--programs", type=int, default=100, help="how many random programs to check")
    parser.addoption("--schedules", type=int, default=120, help="how many random schedules to check")
    parser.addoption("--first-graph", type=int, default=0, help="the first random graph's number")
    parser.addoption("--thorough", action="store_true", help="run every case on every tiling and GPU")
    parser.addoption("--gpus-only", action="store_true", help="run just the tests that use a GPU")
    parser.addoption("--models", action="store_true", help="also test the large pretrained models")
    parser.addoption("--packages", action="store_true", help="also test the wheel, and installing from git")
    parser.addoption("--sanitize", action="store_true", help="the package was built with sanitizers")


def pytest_ignore_collect(collection_path, config):
    """A machine that is there for its GPU need not have TensorFlow or Ray."""
    if config.getoption("gpus_only") and collection_path.match("test_*.py"):
        text = collection_path.name + collection_path.read_text()
        return not re.search(r"^test_gpu|\b(gpu|GPUS|backend|target)[,):]", text) or None
    return None


@pytest.hookimpl(specname="pytest_collection_modifyitems", tryfirst=True)
def pytest_keep_gpu_tests(config, items):
    if config.getoption("gpus_only"):
        items[:] = [item for item in items if re.search(r"\[.*(cuda|vulkan|gpu_)|test_gpu", item.nodeid)]


def pytest_configure(config):
    devices.emulate_cuda_if_missing()
    if config.getoption("thorough"):
        devices.ASSEMBLE_ONE_IN = 1


def identify(item):
    """A case's test, and its target."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    target = next((params[name] for name in ("target", "backend", "gpu") if name in params), "cpu")
    return item.nodeid.partition("[")[0], target


def pytest_collection_modifyitems(config, items):
    """Each case runs on one emulated tiling and one emulated GPU, in turns, and on every real GPU. A test's
    first case runs on all. Of the cases that share a `kind` mark, the first stands for all."""
    if config.getoption("thorough"):
        return
    turns, kinds = Counter(), set()
    on_gpus = {(test, target) for test, target in map(identify, items) if target in GPUS}

    def is_kept(item):
        test, target = identify(item)
        if mark := item.get_closest_marker("kind"):
            if (test, target, *mark.args) in kinds:
                return False
            kinds.add((test, target, *mark.args))
        if target not in TARGETS[1:]:
            return True
        turns[test, target] += 1
        turn = turns[test, target]
        if target in GPUS:
            takes_turns = is_emulated(target) and all((test, gpu) in on_gpus for gpu in GPUS)
            # By the parity of the count's bits, so that a parameter with two values does not pick the GPU.
            return turn == 1 or not takes_turns or (turn - 1).bit_count() % 2 == GPUS.index(target)
        return turn == 1 or mark is not None or (turn + TARGETS.index(target)) % 2 == 0

    items[:] = filter(is_kept, items)


def pytest_runtest_setup(item):
    if item.get_closest_marker("packages") and not item.config.getoption("packages"):
        pytest.skip("it builds Ferrule again; run ./dev test --packages")
    if item.get_closest_marker("unsanitized") and item.config.getoption("sanitize"):
        pytest.skip("a sanitizer would get in its way")
    if item.get_closest_marker("models") and not item.config.getoption("models"):
        pytest.skip("it downloads a pretrained model; run ./dev test --models")


def pytest_terminal_summary(terminalreporter, config):
    met = defaultdict(Counter)
    for report in terminalreporter.getreports("passed") if config.getoption("networks") else ():
        for generator, kind in dict(report.user_properties).get("generators", ()):
            met[generator][kind] += 1
    for generator, kinds in sorted(met.items()):
        counts = ", ".join(f"{kind} {count}" for kind, count in sorted(kinds.items()))
        terminalreporter.write_line(f"{generator} was met {kinds.total()} times: {counts}")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def vulkan_is_used_correctly():
    why_missing("vulkan")
    yield
    assert not new_complaints()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(params=["cpu", *GPUS])
def backend(request):
    """One target of each kind."""
    return request.param


@pytest.fixture(params=GPUS)
def gpu(request):
    return request.param


@pytest.fixture(params=["debug", "vm", "saved"])
def build(request, tmp_path):
    """Compiles a module, or a text that may use the prelude, for each way of running control flow."""

    def compile_program(source, **options):
        executor = "debug" if request.param == "debug" else "vm"
        model = ferrule.compile(
            parse(source) if isinstance(source, str) else source, executor=executor, **options
        )
        if request.param != "saved":
            return model
        model.save(tmp_path / "saved.frl")
        return ferrule.load(tmp_path / "saved.frl")

    return compile_program
