"""One registry serves Python, C++ and compiled programs."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from graphs import assert_close, normal
from native import ROOT, call
from programs import plain


@pytest.fixture
def register():
    before = set(ferrule.function_names())
    yield ferrule.register_function
    for name in set(ferrule.function_names()) - before:
        ferrule.unregister_function(name)


def test_names_are_taken_replaced_and_freed(register):
    @register("test.join")
    def join(separator, *parts):
        return separator.join(map(str, parts))

    assert ferrule.get_function("test.join")("-", 1, 2.5, True, None, "é") == join(
        "-", 1, 2.5, True, None, "é"
    )
    with pytest.raises(ValueError, match="already registered"):
        register("test.join", len)
    register("test.join", len, replace=True)
    assert ferrule.get_function("test.join")([1, 2, 3]) == 3
    ferrule.unregister_function("test.join")
    assert "test.join" not in ferrule.function_names()
    with pytest.raises(ValueError, match=r'no function is registered as "test\.join"'):
        ferrule.get_function("test.join")
    with pytest.raises(TypeError, match="cannot be called"):
        register("test.three", 3)


def test_python_calls_cpp():
    assert ferrule.get_function("ferrule.array_set")(["a", "b"], 1, (1, 2)) == ["a", (1, 2)]
    with pytest.raises(ferrule.OutOfRangeError, match="index 2 is out of range"):
        ferrule.get_function("ferrule.array_get")([1], 2)
    with pytest.raises(TypeError, match="takes 2 arguments, but was given 1"):
        ferrule.get_function("ferrule.array_get")([1])
    with pytest.raises(TypeError, match="expected an integer, but got a string"):
        ferrule.get_function("ferrule.array_get")([1], "0")


UNIQUE = """fn @main(%x: f32[n]) {
    extern("test.log", fn(f32[?]) -> ())(%x)
    %kept = extern("test.unique", fn(f32[k]) -> f32[count])(round(%x))
    extern("test.log", fn(f32[?]) -> ())(%kept)
    return mul(%kept, 2) }"""


def test_a_program_calls_what_is_registered_when_it_runs(build, register, rng):
    model, x, log = build(UNIQUE), normal(rng, 20), []
    register("test.log", log.append)
    with pytest.raises(ValueError, match=r'no function is registered as "test\.unique"\n  at line 3'):
        model(x)
    register("test.unique", np.unique)
    assert_close([model(x), *log], [2 * np.unique(x.round()), x, x, np.unique(x.round())])
    register("test.unique", lambda x: x.astype(np.float64), replace=True)
    with pytest.raises(TypeError, match=r"expected f32\[.*\], but got f64\[20\]"):
        model(x)


def test_a_result_is_checked_even_if_it_is_only_passed_on(build, register):
    register("test.text", lambda: (1, "one"))
    with pytest.raises(TypeError, match=r"expected f32\[2\], but got a string"):
        build('fn @main() { return Some(extern("test.text", fn() -> (i8[], f32[2]))()) }')()


def test_an_exception_crosses_intact(build, register):
    class RefusalError(Exception):
        pass

    thrown = RefusalError("no", 42)

    def refuse(_):
        raise thrown

    model = build(
        'fn @main(%n: i64[]) { return @map(extern("test.step", fn(i64[]) -> i64[]), @range(0, %n)) }'
    )
    register("test.step", refuse)
    with pytest.raises(RefusalError) as caught:
        model(3)
    assert caught.value is thrown
    assert caught.traceback[-1].name == "refuse"
    register("test.step", lambda i: len(plain(model(i))), replace=True)  # The callback runs the model again.
    assert plain(model(4)) == [0, 1, 2, 3]


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    call(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        ROOT / "examples/plugin",
        "-B",
        folder,
        f"-DCMAKE_PREFIX_PATH={ROOT}/build",
    )
    call("cmake", "--build", folder)
    return folder / "libhistogram.so"


def test_a_plugins_object_keeps_its_class(plugin):
    @ferrule.register_object("example.Histogram")
    class Counts(ferrule.Object):
        def __getitem__(self, number):
            return ferrule.get_function("histogram.count")(self, number)

    ferrule.load_plugin(plugin)
    ferrule.load_plugin(plugin)
    counts, samples = ferrule.get_function("histogram.make")(5), np.float32([0.1, 0.5, 0.55, 0.9, 7])
    ferrule.get_function("histogram.add")(counts, samples)
    assert type(counts) is Counts
    assert [counts[i] for i in range(5)] == np.histogram(samples, 5, (0, 1))[0].tolist()

    assert ferrule.Function(lambda own: (type(own) is Counts, own[2]))(counts) == (True, 2)
    seen = []
    ferrule.get_function("histogram.for_each_bin")(
        counts, lambda own, i: seen.append((own == counts, i, own[i]))
    )
    assert seen == [(True, 0, 1), (True, 2, 2), (True, 4, 1)]
    with pytest.raises(ZeroDivisionError):
        ferrule.get_function("histogram.for_each_bin")(counts, lambda own, i: 1 / i)
    with pytest.raises(ferrule.OutOfRangeError, match="there is no such bin"):
        counts[5]
    with pytest.raises(TypeError, match="but got a reference"):
        ferrule.get_function("histogram.counts")(ferrule.Ref(1))


def test_the_plugin_example(plugin):
    printed = subprocess.check_output(
        [sys.executable, ROOT / "examples/plugin/histogram.py", plugin], text=True
    )
    assert printed.splitlines() == ["counts [2 0 1 2]", "bin 0 has 2", "bin 2 has 1", "bin 3 has 2"]


def test_the_command_loads_plugins(plugin, tmp_path):
    (tmp_path / "empty.txt").write_text("""ferrule 1  type H {}  fn @main() {
        return extern("histogram.counts", fn(H) -> i64[?])(extern("histogram.make", fn(i64[]) -> H)(3)) }""")
    command = [Path(sys.executable).with_name("ferrule"), "run", tmp_path / "empty.txt", "--plugin", plugin]
    assert subprocess.check_output(command, text=True).split()[-4:] == ["int64[3]", "0", "0", "0"]


def bare_plugin(path, more=""):
    """It registers nothing."""
    source = f"void ferrule_plugin(void) {{}} {more}"
    call("cc", "-shared", "-fPIC", "-xc", "-", "-o", path, input=source.encode())
    return path


def test_a_plugin_is_never_taken_for_another_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ferrule.load_plugin(bare_plugin("p.so"))
    with pytest.raises(ferrule.FileError, match="has changed since"):
        ferrule.load_plugin(bare_plugin("p.so", "int more;"))
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    with pytest.raises(ferrule.FileError, match="cannot load plugin"):
        ferrule.load_plugin("p.so")


def test_a_plugin_for_another_interface_is_refused(plugin, tmp_path):
    assert b"ferrule_plugin_interface" in call("nm", "-D", "--defined-only", plugin)
    other = bare_plugin(tmp_path / "p.so", "int ferrule_plugin_interface(void) { return -1; }")
    with pytest.raises(ferrule.FormatError, match=r"(?s)another release.*build it again"):
        ferrule.load_plugin(other)


def test_a_file_that_is_no_plugin(tmp_path):
    with pytest.raises(OSError, match="cannot load plugin"):
        ferrule.load_plugin(tmp_path / "missing.so")
    with pytest.raises(ferrule.FormatError, match="has no function ferrule_plugin"):
        ferrule.load_plugin(ROOT / "build/lib/libferrule_runtime.so")
