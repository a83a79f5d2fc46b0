"""AutoTVM's templates and tuners."""

import numpy as np
import pytest

import ferrule
from ferrule import tvm
from ferrule.tvm import autotvm, te

MEASURE = autotvm.measure_option("local", autotvm.LocalRunner(number=1, repeat=1))


@autotvm.template("tests/double")
def double(size, lanes):
    x = te.placeholder((size, 4), name="x")
    y = te.compute(x.shape, lambda i, j: x[i, j] * 2, "y")
    s, cfg = te.create_schedule(y.op), autotvm.get_config()
    cfg.define_split("rows", y.op.axis[0], num_outputs=2)
    cfg.define_knob("lanes", lanes)
    outer, inner = cfg["rows"].apply(s, y, y.op.axis[0])
    cfg.define_reorder("order", [outer, inner], "candidate", candidate=[[inner, outer]])
    cfg["order"].apply(s, y, [outer, inner])
    s[y].split(y.op.axis[1], cfg["lanes"].val)
    return s, [x, y]


@pytest.mark.parametrize("tuner", ["GridSearchTuner", "RandomTuner", "XGBTuner"])
def test_a_search_tries_each_setting_once_and_logs_failures(tuner, tmp_path):
    task, log = autotvm.task.create("tests/double", (4, (2, 0)), "llvm"), tmp_path / "log"
    search = getattr(autotvm.tuner, tuner)(task)
    for trials in 4, 100:
        search.tune(trials, MEASURE, callbacks=[autotvm.callback.log_to_file(log)])
    trials = list(autotvm.record.load_from_file(log))
    assert len({repr(trial.config) for trial, _ in trials}) == len(trials) == len(task.config_space) == 6
    assert sorted(result.error_no for _, result in trials) == [0, 0, 0, 1, 1, 1]
    assert search.best_config["lanes"].val == 2


def test_the_fastest_setting_in_a_log_is_applied(tmp_path):
    task = autotvm.task.create("tests/double", (6, (4,)), "llvm")
    times = [3e-3, 2e-3, 1e-3, 4e-3]
    (tmp_path / "log").write_text(
        "\n".join(
            autotvm.record.encode(
                autotvm.MeasureInput("cpu", task.workload, task.config_space.get(i)),
                autotvm.MeasureResult([x]),
            )
            for i, x in enumerate(times)
        )
    )
    autotvm.record.pick_best(tmp_path / "log", tmp_path / "best")

    def row_sizes(s, tensors):
        return [int(loop.dom.extent) for loop in s[tensors[1]].leaf_iter_vars[:2]]

    with autotvm.apply_history_best(tmp_path / "best"):
        assert (row_sizes(*double(6, (4,))), row_sizes(*double(9, (4,)))) == ([3, 2], [1, 9])
        kernel = tvm.build(*double(6, (4,)))
    assert row_sizes(*double(6, (4,))) == [1, 6]
    kernel(tvm.nd.array(x := np.arange(24, dtype="float32").reshape(6, 4)), y := tvm.nd.empty((6, 4)))
    np.testing.assert_array_equal(y.numpy(), x * 2)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"num_outputs": 3}, [[1, 1], [2, 1], [3, 1], [6, 1], [1, 2], [3, 2], [1, 3], [2, 3], [1, 6]]),
        ({"num_outputs": 2, "policy": "power2"}, [[1], [2], [4]]),
        ({"num_outputs": 2, "policy": "verbose", "filter": lambda x: x.size[1] > 2}, [[3], [4], [6]]),
    ],
)
def test_the_ways_to_split_six(options, sizes):
    found = []

    @autotvm.template("tests/six")
    def six():
        (cfg := autotvm.get_config()).define_split("axis", cfg.axis(6), **options)
        found.extend(x.size[1:] for x in cfg.space_map["axis"])

    six()
    assert found == sizes


def test_what_cannot_be_tuned_or_read_says_why(tmp_path):
    @autotvm.template("tests/no results")
    def no_results():
        x = te.placeholder((2,))
        return te.create_schedule((x + 1).op), [x]

    with pytest.raises(ferrule.InvalidValueError, match=r"no setting .* could be run.*none of the arguments"):
        autotvm.tuner.RandomTuner(autotvm.task.create(no_results, (), "llvm")).tune(9, MEASURE)
    (tmp_path / "log").write_text('{"input": [], "version": 0.2}')
    with pytest.raises(ferrule.FormatError, match=r"line 1 .*\n.*tuned again"):
        autotvm.apply_history_best(tmp_path / "log").__enter__()
