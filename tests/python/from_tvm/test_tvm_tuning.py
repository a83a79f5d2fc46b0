"""AutoTVM's templates and tuners, and the tuners that come down to Ferrule's."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest

import ferrule
from ferrule import tvm
from ferrule.tvm import auto_scheduler, autotvm, dlight, meta_schedule, relax, relay, te
from tuning_logs import HEADER, read_log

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


@auto_scheduler.register_workload
def product(size):
    a, b, k = (
        te.placeholder((size, size), name="a"),
        te.placeholder((size, size), name="b"),
        te.reduce_axis((0, size)),
    )
    return [a, b, te.compute((size, size), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c")]


def keep_first_trial(path):
    """What a search keeps depends on timings. This gives a log that is sure to change a build."""
    Path(path).write_text(
        "".join(f"{json.dumps(x)}\n" for x in [HEADER, read_log(path)[0] | {"verdict": "kept"}])
    )


def saved(library, folder):
    (model,) = library._all_models().values()
    model.save(folder / "model.frl")
    return (folder / "model.frl").read_bytes()


@pytest.mark.filterwarnings("ignore:TVM's search rules")
def test_auto_scheduler_tunes_a_workload(tmp_path):
    task, log = auto_scheduler.SearchTask("product", (96,), target="llvm"), tmp_path / "log.json"
    untuned = tvm.build(*task.apply_best(log))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with none.
    task.tune(auto_scheduler.TuningOptions(2, measure_callbacks=[auto_scheduler.RecordToFile(log)]))
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
    keep_first_trial(log)
    kernel, x = tvm.build(*task.apply_best(log)), np.arange(96 * 96, dtype="float32").reshape(96, 96) % 7
    assert len(saved(kernel, tmp_path)) != len(saved(untuned, tmp_path))
    kernel(tvm.nd.array(x), tvm.nd.array(x), out := tvm.nd.empty(x.shape))
    np.testing.assert_array_equal(out.numpy(), x @ x)


@pytest.mark.filterwarnings("ignore:TVM's search rules")
def test_each_tuner_of_programs_reaches_the_build(tmp_path):
    x = relay.var("x", shape=(64, 96))
    mod = tvm.IRModule.from_expr(relay.nn.dense(x, relay.var("w", shape=(80, 96))))
    params, log = {"w": np.ones((80, 96), "float32")}, tmp_path / "tuning.jsonl"
    (task,) = autotvm.task.extract_from_program(mod["main"], params, "llvm")
    autotvm.tuner.XGBTuner(task).tune(1, MEASURE, callbacks=[autotvm.callback.log_to_file(log)])
    keep_first_trial(log)

    def size(module):
        return len(saved(relax.build(module, "llvm", params), tmp_path))

    sizes = {size(relax.transform.MetaScheduleApplyDatabase(tmp_path)(mod))}
    for context in (
        autotvm.apply_history_best(log),
        auto_scheduler.ApplyHistoryBest(log),
        meta_schedule.Database(work_dir=tmp_path),
    ):
        with context:
            sizes.add(size(mod))
    assert len(sizes) == 1
    assert size(mod) not in sizes


def test_dlight_applies_ones_own_rules_and_says_that_it_has_no_others():
    @dlight.ScheduleRule.from_callable("Rows")
    def rows(function, target, tunable):
        sch = tvm.tir.Schedule(function)
        (block,) = dlight.normalize_prim_func(sch)
        assert (block.dom_kind(), block.is_injective()) == ("SSR", False)
        sch.parallel(block.iters[0].loop_rv)
        return sch

    with pytest.warns(UserWarning, match="Ferrule schedules each kernel"):
        step = dlight.ApplyDefaultSchedule(dlight.gpu.Matmul(), rows)
    mod = tvm.IRModule({"product": te.create_prim_func(product(8))})
    assert "parallel" in step(mod).script()
    assert "parallel" not in mod.script()
