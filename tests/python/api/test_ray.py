"""Pickles, and a Ray cluster of three nodes on this machine."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_array_equal

import ferrule
from command import ferrule as command
from graphs import Graph, assert_close, dense_layer, normal
from native import ROOT
from programs import parse
from tuning_logs import read_log, save_network

# It stays on this machine, and its workers are not starved by the other tests.
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",
}
CLUSTER = """
import sys
from ray.cluster_utils import Cluster
cluster = Cluster()
small = {"node_ip_address": "127.0.0.1", "include_dashboard": False, "object_store_memory": 100 << 20}
for cores in (1, 1, 0):
    cluster.add_node(num_cpus=cores, **small)
print("at", cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture
def network(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    return save_network(rng)


@pytest.fixture
def cluster(monkeypatch):
    for name, value in SETTINGS.items():
        monkeypatch.setenv(name, value)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", CLUSTER], cwd="/", **pipes) as head:
        yield next(line.split()[1] for line in head.stdout if line.startswith("at "))


@pytest.mark.parametrize("executor", ["graph", "vm"])
def test_a_pickle_runs_in_another_process(executor):
    source, feeds, reference = dense_layer()
    given = pickle.dumps((ferrule.compile(source, executor=executor, threads=1), feeds))
    run = "import pickle, sys; model, feeds = pickle.load(sys.stdin.buffer)\n"
    run += "pickle.dump(model.run(feeds), sys.stdout.buffer)"
    assert_array_equal(
        pickle.loads(subprocess.check_output([sys.executable, "-c", run], input=given)), [reference(**feeds)]
    )


def test_a_pickle_keeps_what_was_asked_for_and_not_what_this_machine_has():
    source = dense_layer()[0]
    for threads in (None, 3):
        assert pickle.loads(pickle.dumps(ferrule.compile(source, threads=threads)))._executor.threads == (
            threads or 0
        )
    other = pickle.loads(
        pickle.dumps(ferrule.compile(source, "aarch64" if os.uname().machine == "x86_64" else "x86-64-v2"))
    )
    with pytest.raises(ferrule.UnsupportedError, match="lacks"):
        other.run(dense_layer()[1])


def test_a_pickled_pytorch_model_is_called_as_before():
    class Scaled(torch.nn.Module):
        def forward(self, pair, *, scale):
            return (pair[0] + pair[1]) * scale

    x = torch.arange(3.0)
    model = ferrule.compile(Scaled(), example_inputs={"pair": (x, x + 1), "scale": x + 2})
    assert_array_equal(pickle.loads(pickle.dumps(model))((x, x), scale=x), 2 * x * x)


def test_what_has_no_file_is_copied_but_not_pickled():
    for model in (
        ferrule.compile(dense_layer()[0], executor="debug"),
        ferrule.compile(parse("fn @main(%x) { return neg(%x) }")),
    ):
        assert copy.deepcopy([model])[0].inputs == model.inputs
        with pytest.raises(ferrule.Error, match=r"debug|cannot be saved"):
            pickle.dumps(model)


@pytest.mark.unsanitized
def test_batch_inference_and_tuning_on_a_cluster(cluster, network, rng):
    """One test, so that one cluster is started."""
    import pyarrow.parquet

    g, weights, examples = Graph(), normal(rng, 6, 3), normal(rng, 21, 6)
    onnx.save(g.model(g.Tanh(g.MatMul(g.input(examples, ["batch", 6]), weights))), "rows.onnx")
    Path("files").mkdir()
    for i, example in enumerate(examples):
        np.save(f"files/{i:02}.npy", example)
    script = [sys.executable, ROOT / "examples/batch_inference.py", "rows.onnx", Path("files").resolve()]
    subprocess.run([*script, Path("results").resolve(), "--address", cluster, "--batch", "4"], check=True)
    rows = pyarrow.parquet.read_table("results").sort_by("path")
    assert_close([np.float32(rows["t1"].to_pylist())], [np.tanh(examples @ weights)])

    said = command("tune", "m.onnx", "--ray", cluster, "--budget", "1m", "--threads", "1", "--tuning", "log")
    assert "searching on 2 nodes" in said
    assert "it has 0 cores" in said
    trials = read_log()
    assert len({trial["key"] for trial in trials}) == 2
    searched = [trial for trial in trials if trial["verdict"] != "kept"]
    assert f"the log has {len(searched)} trials" in said
    feeds, want = network
    assert_close(ferrule.compile("m.onnx", tuning="log").run(feeds), want, 1e-4)
    assert "no node of the cluster has 3 cores" in command(
        "tune", "m.onnx", "--ray", cluster, "--threads", "3", status=1
    )

    # TVM's remote runner. Its search uses every core, so it gets a process with one.
    script = f"""if True:
        from tvm import auto_scheduler as auto, relay
        dense = relay.nn.dense(relay.var("x", shape=(64, 96)), relay.const([[1.0] * 96] * 80))
        runner, logs = auto.RPCRunner("", *{cluster.split(":")}), [auto.RecordToFile("tvm.log")]
        tasks, _ = auto.extract_tasks(dense, None, "llvm")
        auto.TaskScheduler(tasks).tune(auto.TuningOptions(1, runner=runner, measure_callbacks=logs))
    """
    Path("remote.py").write_text(script)
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable]
    assert "searching on 2 nodes" in subprocess.check_output(
        [*pinned, "-m", "ferrule.tvm", "remote.py"], text=True
    )
    assert read_log("tvm.log")


def test_shares_divide_the_search(network):
    keys = []
    for share in ("1/2", "2/2"):
        command("tune", "m.onnx", "--share", share, "--budget", "1m", "--tuning", share[0])
        assert all(trial["verdict"] != "kept" for trial in read_log(share[0]))
        keys += {trial["key"] for trial in read_log(share[0])}
    assert len(keys) == len(set(keys)) == 2
    assert "is not like 2/5" in command("tune", "m.onnx", "--share", "3/2", status=1)
