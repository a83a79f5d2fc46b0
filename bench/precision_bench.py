"""Ferrule's own int8 and 16-bit floats on trained models, beside its f32 and ONNX Runtime's quantiser."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import ferrule
import measure
import real_inputs
import trained
import zoo

SAMPLES, UNSEEN = 32, 16


@dataclass(frozen=True)
class Case:
    workload: zoo.Workload
    samples: Callable[[int, bool], list[zoo.Feeds]]


_VIT = partial(zoo.pretrained, "ForImageClassification", "google/vit-base-patch16-224")
CASES = {
    "resnet50_precision": Case(
        zoo.SUITE["resnet50"],
        partial(real_inputs.pictures, mean=[0.485, 0.456, 0.406], deviation=[0.229, 0.224, 0.225]),
    ),
    "vit_precision": Case(
        zoo.exported("vit_trained", _VIT, partial(zoo.pixels, 224, 224)),
        partial(real_inputs.pictures, mean=[0.5] * 3, deviation=[0.5] * 3),
    ),
    "minilm_precision": Case(zoo.SUITE["minilm"], real_inputs.sentences),
    "ocr_precision": Case(trained.TRAINED["ocr_recogniser"], real_inputs.lines_of_text),
}


def errors_of(
    run: Callable[[zoo.Feeds], Any], inputs: list[zoo.Feeds], wanted: list[np.ndarray]
) -> list[float]:
    return [measure.relative_error(run(x)[0], want) for x, want in zip(inputs, wanted, strict=True)]


def bench_one(
    name: str, target: str, tolerances: list[float], threads: int, rounds: int, folder: Path
) -> None:
    case = CASES[name]
    source, samples, unseen = case.workload.path(), case.samples(SAMPLES, False), case.samples(UNSEEN, True)
    original = measure.open_peer(source, threads)
    wanted = [original.run(None, x)[0] for x in unseen]
    longest = max(unseen, key=lambda x: next(iter(x.values())).size)

    def row(label: str, run: Callable[[zoo.Feeds], Any], file: Path, seconds: float) -> None:
        errors = errors_of(run, unseen, wanted)
        speed = measure.compare(partial(run, longest), partial(plain.run, longest), rounds)
        print(
            f"| {name.removesuffix('_precision')} | {label} | {speed.ours * 1e3:.1f} | {speed} "
            f"| {np.mean(errors):.1e} | {max(errors):.1e} "
            f"| {file.stat().st_size / 1e6:.0f} | {seconds:.0f} |",
            flush=True,
        )

    def build(**options: Any) -> tuple[Callable[[zoo.Feeds], Any], Path, float]:
        start, file = time.perf_counter(), folder / "model.frl"
        ferrule.compile(source, target, threads=threads, cache=False, **options).save(file)
        return ferrule.load(file, threads).run, file, time.perf_counter() - start

    build()
    plain = ferrule.load(folder / "model.frl", threads)
    for tolerance in tolerances:
        row(f"int8 within {tolerance}", *build(precision="int8", calibration=samples, tolerance=tolerance))
    if target != "cpu":  # The peer would use more of the machine.
        return
    row("f16", *build(precision="f16"))

    # The peer gets whichever of its two ways does better.
    theirs = []
    for given in (samples, None):
        start, file = time.perf_counter(), folder / f"peer{len(theirs)}.onnx"
        zoo.quantize_by_peer(source, file, given)
        run = partial(measure.open_peer(file, threads).run, None)
        theirs.append(
            (f"ONNX Runtime, {'static' if given else 'dynamic'}", run, file, time.perf_counter() - start)
        )
    row(*min(theirs, key=lambda way: float(np.mean(errors_of(way[1], unseen, wanted)))))


def bench(
    names: list[str], target: str, tolerances: list[float], threads: int, rounds: int, folder: Path
) -> None:
    print(
        "\n| Model | Precision | ms | Over Ferrule's f32 (95%) | Mean error | Worst error "
        "| File, MB | Made in, s |\n" + "|---" * 8 + "|"
    )
    for name in names:
        bench_one(name, target, tolerances, threads, rounds, folder)
