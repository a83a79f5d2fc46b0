"""`tvm.testing`, which is also the plugin that gives pytest the fixtures `target` and `dev`."""

import contextlib
import importlib
import importlib.util
import inspect
import itertools
import os
import platform
import sys
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ferrule.tvm._devices import Device
from ferrule.tvm._intrinsics import Analyzer
from ferrule.tvm._scalars import ScalarLike
from ferrule.tvm._targets import TargetLike, enabled


def _pytest() -> ModuleType:
    return importlib.import_module("pytest")


def assert_allclose(
    actual: ArrayLike, desired: ArrayLike, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    actual, desired = np.asarray(actual), np.asarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape, "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol, atol, verbose=verbose)


def assert_prim_expr_equal(lhs: ScalarLike, rhs: ScalarLike) -> None:
    assert Analyzer().can_prove_equal(lhs, rhs), f"{lhs} and {rhs} are not provably equal"


def _test_targets() -> list[str]:
    return os.environ.get("TVM_TEST_TARGETS", "llvm;cuda").split(";")


def device_enabled(target: TargetLike) -> bool:
    return any(str(target).split()[0] == name.split()[0] for name in _test_targets()) and enabled(target)


def enabled_targets() -> list[tuple[str, Device]]:
    return [(name, Device(name)) for name in _test_targets() if enabled(name)]


def _skipped_unless(is_met: Callable[[], bool], need: str) -> Callable[..., Any]:
    def decorate(test: Callable[..., object] | None = None, **_options: object) -> Any:
        mark = _pytest().mark.skipif(not is_met(), reason=f"it needs {need}")
        return mark if test is None else mark(test)

    return decorate


def _requires(*targets: str) -> Callable[..., Any]:
    return _skipped_unless(lambda: not targets or any(map(device_enabled, targets)), " or ".join(targets))


uses_gpu, slow, requires_llvm, requires_gpu = (
    _requires(),
    _requires(),
    _requires("llvm"),
    _requires("cuda", "vulkan"),
)
requires_cuda, requires_vulkan, requires_opencl = _requires("cuda"), _requires("vulkan"), _requires("opencl")
requires_rocm, requires_metal, requires_nvptx = _requires("rocm"), _requires("metal"), _requires("cuda")
requires_x86 = _skipped_unless(lambda: platform.machine() == "x86_64", "an x86 CPU")
requires_aarch64 = _skipped_unless(lambda: platform.machine() == "aarch64", "an Arm CPU")
requires_other_library = _skipped_unless(lambda: False, "a library that Ferrule does not call")


def requires_package(*packages: str) -> Callable[..., Any]:
    return _skipped_unless(lambda: all(map(importlib.util.find_spec, packages)), " and ".join(packages))


def span_filling() -> contextlib.AbstractContextManager[None]:
    """Turning it on or off changes nothing, since Ferrule's importers always note where a node is from."""
    return contextlib.nullcontext()


def _cases(targets: Iterable[object], names: list[str]) -> list[object]:
    def case(target: str) -> object:
        values = [target if name == "target" else Device(target) for name in names]
        skip = _pytest().mark.skipif(not device_enabled(target), reason=f"it needs {target}")
        return _pytest().param(*values, id=target, marks=skip)

    return [case(str(target)) for target in targets]


def parametrize_targets(*targets: TargetLike | Callable[..., object]) -> Any:
    """With a test in place of the targets, it takes all that are enabled."""
    if len(targets) == 1 and callable(targets[0]):
        return parametrize_targets(*_test_targets())(targets[0])

    def decorate(test: Callable[..., object]) -> Any:
        names = [name for name in ("target", "dev", "ctx") if name in inspect.signature(test).parameters]
        return _pytest().mark.parametrize(names, _cases(targets or _test_targets(), names))(test)

    return decorate


def exclude_targets(*targets: str) -> Any:
    return parametrize_targets(*(name for name in _test_targets() if name.split()[0] not in targets))


def parameter(
    *values: object,
    ids: Sequence[str] | Callable[[object], str] | None = None,
    by_dict: dict[str, object] | None = None,
) -> Any:
    if by_dict:
        ids, values = list(by_dict), tuple(by_dict.values())

    def value(*_instance: object, request: Any) -> object:  # In a class, pytest passes the test's instance.
        return request.param

    return _pytest().fixture(params=values, ids=ids, scope="session")(value)


_groups = itertools.count()


def parameters(
    *value_sets: Sequence[object], ids: Sequence[str] | Callable[[object], str] | None = None
) -> list[object]:
    """Fixtures that take their values together."""
    name = f"_parameters_{next(_groups)}"
    sys._getframe(1).f_globals[name] = parameter(*value_sets, ids=ids)

    def column(index: int) -> object:
        def value(*_instance: object, **fixtures: Sequence[object]) -> object:
            return fixtures[name][index]

        kinds = {"_instance": inspect.Parameter.VAR_POSITIONAL, name: inspect.Parameter.KEYWORD_ONLY}
        vars(value)["__signature__"] = inspect.Signature(
            list(itertools.starmap(inspect.Parameter, kinds.items()))
        )
        return _pytest().fixture(scope="session")(value)

    return [column(index) for index in range(len(value_sets[0]))]


def fixture(func: Callable[..., object] | None = None, *, cache_return_value: bool = False) -> Any:
    return _pytest().fixture(func)


def pytest_generate_tests(metafunc: Any) -> None:
    given = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    taken = {
        name.strip() for names in given for name in (names.split(",") if isinstance(names, str) else names)
    }
    names = [name for name in ("target", "dev") if name in metafunc.fixturenames and name not in taken]
    if names and "target" not in taken:
        metafunc.parametrize(names, _cases(_test_targets(), names))


def main() -> None:
    """Runs the tests of the file that calls it."""
    file = sys._getframe(1).f_code.co_filename
    sys.exit(_pytest().main([file, *sys.argv[1:]], plugins=[sys.modules[__name__]]))
