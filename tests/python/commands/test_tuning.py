"""`ferrule profile`, `ferrule tune` and tuning logs. What is faster is left to the benchmark."""

import itertools
import json
import re
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from command import COMMAND, ferrule
from ferrule import FileError, FormatError, compile
from graphs import Graph, assert_close
from tuning_logs import HEADER, read_log, save_network


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    return save_network(rng)


def write_log(trials, path="log"):
    Path(path).write_text("".join(json.dumps(line) + "\n" for line in [HEADER, *trials]))


def tune_until_interrupted(*flags):
    """Gives what it printed. It gets through at least one round."""
    with subprocess.Popen(
        [COMMAND, "tune", "m.onnx", "--budget", "1h", *flags], stdout=subprocess.PIPE, text=True
    ) as process:
        said = ""
        for line in process.stdout:
            said += line
            if "candidates tried" in line:
                break
        process.send_signal(signal.SIGINT)
        said += process.stdout.read()
    assert process.returncode == 0
    return said


def kept(choices):
    """A trial for each of the network's two operators."""
    tune_until_interrupted("--tuning", "log")
    by_key = {trial["key"]: trial for trial in read_log()}
    assert len(by_key) == 2
    return [trial | {"choices": choices, "verdict": "kept"} for trial in by_key.values()]


def test_a_profile_counts_the_work_and_names_the_nodes():
    table = ferrule("profile", "m.onnx", "--seconds", "0", "--no-winograd", "--trace", "trace.json")
    assert re.search(r'\d+% +k\d+_\w*packed_conv\w* +"first" \(Conv\)', table)
    assert re.search(r"roofline \d+ GFLOP/s", table)
    assert "\x1b" not in table
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in itertools.pairwise(events))
    (matmul,) = (event for event in events if "packed_matmul" in event["name"])
    assert "second" in matmul["args"]["nodes"][-1]
    assert matmul["args"]["GFLOP/s"] * matmul["dur"] * 1e3 == pytest.approx(2 * 40 * 221 * 70)
    # The panels are padded to at most 64 more columns.
    padding = matmul["args"]["GB/s"] * matmul["dur"] * 1e3 / 4 - (40 * 221 + 221 * 70 + 40 * 70)
    assert -1 < padding < 221 * 64
    assert matmul["args"]["share of roofline"] > 0


def test_a_search_can_be_stopped_and_goes_on_where_it_was():
    assert "the log has 0 trials" in tune_until_interrupted("--tuning", "log")
    first = read_log()
    assert f"the log has {len(first)} trials" in tune_until_interrupted("--tuning", "log")
    both = read_log()
    tried = [json.dumps([t["key"], t["choices"]]) for t in both if t["verdict"] != "kept"]
    assert both[: len(first)] == first
    assert len(set(tried)) == len(tried) > 2


def test_a_whole_search_leaves_the_results_right(network, cache_folder):
    assert "the log is" in ferrule("tune", "m.onnx", "--budget", "5s")
    assert all(trial["verdict"] != "wrong" for trial in read_log(cache_folder / "tuning.jsonl"))
    assert_close(compile("m.onnx").run(network[0]), network[1])


def test_a_candidate_that_changes_the_results_is_refused(rng):
    g, x = Graph(), np.ones((40, 128), np.float32)  # Too short for any CPU to cut it by default.
    x[:, 63:65] = 1e30, -1e30  # A sum that is cut between these two loses the terms after them as well.
    onnx.save(g.model(g.MatMul(g.input(x), np.ones((128, 48), np.float32))), "m.onnx")
    np.save("x.npy", x)
    ferrule("tune", "m.onnx", "--input", "x.npy", "--budget", "1h", "--tuning", "log")
    assert {t["verdict"] for t in read_log() if t["choices"].get("depth_parts") == 2} == {"wrong"}


def test_every_choice_gives_the_same_results(network, rng):
    trials, space = (
        kept({}),
        {"panel_vectors": 6, "tile_rows": 10, "block_tiles": 9, "depth_parts": 300, "winograd_side": 9},
    )
    for _ in range(25):
        write_log(
            t | {"choices": {name: int(rng.integers(limit)) for name, limit in space.items()}} for t in trials
        )
        assert_close(compile("m.onnx", tuning="log").run(network[0]), network[1])


def test_compiles_use_what_was_kept_last_on_this_kind_of_machine(cache_folder):
    def has_choice(*flags):
        return "tile_rows=3" in ferrule("inspect", "m.onnx", "--ir", "optimized", *flags)

    trials = kept({"tile_rows": 3})
    ferrule("compile", "m.onnx", "-o", "before.frl")
    write_log(trials, cache_folder / "tuning.jsonl")
    ferrule("compile", "m.onnx", "-o", "after.frl")
    assert Path("before.frl").read_bytes() != Path("after.frl").read_bytes()
    assert has_choice()
    assert not has_choice("--no-cache")
    assert not has_choice("--target", "aarch64")
    write_log([*trials, *(trial | {"choices": {}} for trial in trials)])
    assert not has_choice("--tuning", "log")
    write_log(trial | {"verdict": "faster"} for trial in trials)
    assert not has_choice("--tuning", "log")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["my notes"], "line 1: it does not start like a tuning log"),
        ([HEADER | {"version": 2}], "format version 2, but this Ferrule reads version 1"),
        ([HEADER, '{"key": "cut sho'], "line 2 is damaged"),
        ([HEADER, {"key": "", "time": 1, "choices": {"tile_rows": -1}}], "tile_rows cannot be -1"),
        ([HEADER, {"key": "", "time": 1, "choices": {}, "verdict": "great"}], 'no verdict "great"'),
    ],
)
def test_a_bad_log_is_named_and_left_as_it_is(cache_folder, lines, message):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    Path("log").write_text(text)
    with pytest.raises(FormatError, match=message):
        compile("m.onnx", tuning="log")
    assert message in ferrule("tune", "m.onnx", "--tuning", "log", status=1)
    assert Path("log").read_text() == text
    cache_folder.mkdir()
    (cache_folder / "tuning.jsonl").write_text(text)
    assert compile("m.onnx").outputs


def test_what_cannot_be_tuned():
    with pytest.raises(FileError, match="absent"):
        compile("m.onnx", tuning="absent")
    ferrule("compile", "m.onnx")
    assert "tune its source model" in ferrule("tune", "m.frl", status=1)
    assert "only a CPU's" in ferrule("tune", "m.onnx", "--target", "vulkan", status=1)
    assert "cannot write" in ferrule("tune", "m.onnx", "--tuning", "absent/log", status=1)
    assert "--budget" in ferrule("tune", "m.onnx", "--budget", "soon", status=2)
