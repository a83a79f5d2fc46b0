"""Compiled modules: calling, timing, saving and loading them.

A saved one is a zip archive, whatever its suffix. It holds `manifest.json`, and each function's `.frl` file.
If parameters were bound, it also holds the files of `Weights`, without which they cannot be given new values.
"""

import json
import os
import statistics
import tempfile
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, ClassVar

import ferrule
from ferrule._errors import FileError, FormatError, InvalidValueError
from ferrule.tvm._base import FilePath, Node
from ferrule.tvm._devices import Devices
from ferrule.tvm._weights import Weights

_VERSION = 1


class BenchmarkResult:
    """Seconds for a call."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results, self.min, self.max = tuple(results), min(results), max(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.std = statistics.pstdev(results)

    def __repr__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        return "Execution time, in ms: " + ", ".join(f"{x} {getattr(self, x) * 1e3:.4f}" for x in names)


def measure(
    run: Callable[[], object], number: int, repeat: int, min_repeat_ms: float | None
) -> BenchmarkResult:
    def burst() -> float:
        start, calls = time.perf_counter(), 0
        while (seconds := time.perf_counter() - start) * 1e3 < (min_repeat_ms or 0) or calls < max(number, 1):
            run()
            calls += 1
        return seconds / calls

    run()
    return BenchmarkResult([burst() for _ in range(repeat)])


class Module(Node):
    """Functions by name. A subclass says what they are, and which of its fields a saved one needs."""

    type_key: ClassVar[str]
    entry_name = "main"
    imported_modules: Sequence["Module"] = ()
    _kinds: ClassVar[dict[str, type["Module"]]] = {}

    def __init_subclass__(cls, kind: str = "") -> None:
        if kind:
            cls._kinds[kind], cls.type_key = cls, kind

    def __init__(
        self, models: Mapping[str, ferrule.Model], details: Any = None, weights: Weights | None = None
    ) -> None:
        """`details` is plain data, for JSON."""
        self._models, self._details, self._weights = dict(models), details, weights

    def _functions(self) -> Mapping[str, Callable[..., object]]:
        raise NotImplementedError

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        if name not in (functions := self._functions()):
            raise InvalidValueError(
                f"the module has no function {name!r}; it has {', '.join(map(repr, functions))}"
            )
        return functions[name]

    def __getitem__(self, name: str) -> Any:
        return self.get_function(name)

    def implements_function(self, name: str, query_imports: bool = False) -> bool:
        return name in self._functions()

    @property
    def entry_func(self) -> Callable[..., Any]:
        return self.get_function(self.entry_name)

    def __call__(self, *args: object) -> Any:
        return self.entry_func(*args)

    def time_evaluator(
        self,
        func_name: str,
        dev: Devices | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        **_options: object,
    ) -> Callable[..., BenchmarkResult]:
        function = self[func_name]
        return lambda *args: measure(lambda: function(*args), number, repeat, min_repeat_ms)

    def _all_models(self) -> Mapping[str, ferrule.Model]:
        return self._models

    def _device_type(self) -> str:
        return next((model.device for model in self._models.values() if model.device), "cpu")

    def _write(self, file: IO[bytes]) -> None:
        models = self._all_models()
        manifest = {
            "version": _VERSION,
            "kind": self.type_key,
            "functions": list(models),
            "details": self._details,
            "entry": self.entry_name,
        }
        with zipfile.ZipFile(file, "w") as archive, tempfile.TemporaryDirectory() as folder:
            archive.writestr("manifest.json", json.dumps(manifest))
            for i, model in enumerate(models.values()):
                model.save(Path(folder, "model.frl"))
                archive.write(Path(folder, "model.frl"), f"{i}.frl")
            if self._weights is not None:
                self._weights.write(archive)

    def export_library(self, file_name: FilePath, *_tools: object, **_options: object) -> None:
        """No compiler or linker is needed. On failure, whatever the file held is still there."""
        partial = Path(f"{os.fspath(file_name)}.{os.getpid()}.partial")
        try:
            with partial.open("wb") as file:
                self._write(file)
            partial.replace(file_name)
        except FileError:
            raise
        except OSError as error:
            raise FileError(f"cannot write {os.fspath(file_name)!r}: {error.strerror}") from None
        finally:
            partial.unlink(missing_ok=True)


def read_module(file: str | IO[bytes], name: str) -> Module:
    try:
        with zipfile.ZipFile(file) as archive, tempfile.TemporaryDirectory() as folder:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["version"] != _VERSION:
                raise FormatError(
                    f"{name} has format version {manifest['version']}, and this Ferrule reads {_VERSION}"
                )
            models = {
                function: ferrule.load(archive.extract(f"{i}.frl", folder))
                for i, function in enumerate(manifest["functions"])
            }
            module = Module._kinds[manifest["kind"]](models, manifest["details"], Weights.read(archive))
            module.entry_name = manifest.get("entry", module.entry_name)
            return module
    except ferrule.Error:
        raise
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise FormatError(
            f"{name} is damaged, or is not from Ferrule's export_library ({error})\n"
            "  hint: what TVM itself built must be built again; a .frl file opens with ferrule.load"
        ) from None
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror}") from None
