"""Times Ferrule beside its peers. Run it as `./dev bench`, with nothing else running."""

import argparse
import sys
import tempfile
from pathlib import Path

import chart
import costs
import measure
import onnx_bench
import sweep
import trained
import zoo

COSTS, TREES, TUTORIAL = "costs", "tree_lstm", "scheduled_matmul"
FORESTS, OCR, TVM = "forests", "rapidocr", "tvm"
TFLITE = ["tflite_mobilenet_v2", "tflite_resnet50"]
TENSORFLOW = ["keras_inception_v3", "keras_mobilenet_v2", "resnet50_v2", "lstm_loop"]
LANGUAGE = ["smollm2_135m", "llama_1b", "llm_onnx", "llm_quality"]
PRECISION = ["resnet50_precision", "vit_precision", "minilm_precision", "ocr_precision"]
SWEEP, FRAMEWORK_SWEEPS = (
    "sweep",
    {"sweep_tensorflow": ("TensorFlow", "tf_cases"), "sweep_torch": ("PyTorch", "torch_cases")},
)
TABLES = {"suite": zoo.SUITE, "trained": trained.TRAINED, "int8": zoo.QUANTIZED, "wider": zoo.WIDER}
GROUPS = {name: [*table] for name, table in TABLES.items()} | {
    "tensorflow": TENSORFLOW,
    "tflite": TFLITE,
    "llm": LANGUAGE,
    "precision": PRECISION,
}
EVERYTHING = [
    *(name for group in GROUPS.values() for name in group),
    COSTS,
    SWEEP,
    *FRAMEWORK_SWEEPS,
    FORESTS,
    OCR,
    TVM,
    TREES,
    TUTORIAL,
]
USUAL = ["suite", "trained", "int8", COSTS]
LANGUAGE_ROUNDS = 7
SWEEP_ROUNDS = 5  # At most, since a sweep has hundreds of cases.


def bench_tensorflow(names: list[str], threads: int, rounds: int, folder: Path) -> None:
    import tf_bench

    tf_bench.bench(names, threads, rounds, folder)


def bench_tflite(names: list[str], threads: int, rounds: int) -> None:
    import tflite_bench

    tflite_bench.bench(names, threads, rounds)


def bench_cpu(names: list[str], arguments: argparse.Namespace, folder: Path) -> None:
    threads, rounds = arguments.threads, arguments.rounds
    rows = []
    for group in TABLES.values():
        if models := [name for name in names if name in group]:
            rows += onnx_bench.bench(models, arguments.batch, threads, rounds, folder)
    if rows and arguments.chart:
        chart.draw(rows, arguments.chart)
    if COSTS in names:
        costs.bench(threads, rounds, folder)
    if SWEEP in names:
        sweep.bench_onnx(arguments.operators, threads, min(rounds, SWEEP_ROUNDS))
    # The frameworks' threads stay out of the other measurements.
    for name in filter(names.__contains__, FRAMEWORK_SWEEPS):
        sys.stdout.flush()
        measure.in_fresh_process(
            sweep.bench_framework, *FRAMEWORK_SWEEPS[name], threads, min(rounds, SWEEP_ROUNDS)
        )
    if models := [name for name in names if name in TENSORFLOW]:
        sys.stdout.flush()
        measure.in_fresh_process(bench_tensorflow, models, threads, rounds, folder)
    if models := [name for name in names if name in TFLITE]:
        sys.stdout.flush()
        measure.in_fresh_process(bench_tflite, models, threads, rounds)
    if FORESTS in names:
        import classical_bench

        classical_bench.bench(threads, rounds)
    if OCR in names:
        import ocr_bench

        ocr_bench.bench(folder)
    if TVM in names:
        import tvm_bench

        tvm_bench.bench(threads, rounds, folder)
    if models := [name for name in names if name in LANGUAGE]:
        import llm_bench

        llm_bench.bench(models, threads, min(rounds, LANGUAGE_ROUNDS), folder)
    if models := [name for name in names if name in PRECISION]:
        import precision_bench

        precision_bench.bench(models, arguments.cpu, arguments.tolerances, threads, rounds, folder)
    if TREES in names:
        import trees

        trees.bench(threads, rounds, folder)
    if TUTORIAL in names:
        import tutorial

        tutorial.bench(threads, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument(
        "models",
        nargs="*",
        help=f"{', '.join(EVERYTHING)}, or the groups {', '.join(GROUPS)}; default: {' '.join(USUAL)}",
    )
    parser.add_argument("--all", action="store_true", help="everything")
    parser.add_argument(
        "--target",
        action="append",
        help="cpu by default; a GPU is compared with PyTorch, and several may be given",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, help="for the ONNX models, in place of their own")
    parser.add_argument("--rounds", type=int, default=21, help="turns that each engine takes, for each model")
    parser.add_argument(
        "--operators", nargs="+", default=[], help="the ONNX operators that the sweep keeps to"
    )
    parser.add_argument(
        "--tolerances", type=float, nargs="+", default=[0.02, 0.1], help="for Ferrule's own int8"
    )
    parser.add_argument("--cpu", default="cpu", help="the target for Ferrule's own int8, and for its f32")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ONNX models' speed-ups in")
    arguments = parser.parse_args()
    if arguments.target not in (None, ["cpu"]):
        import gpu_bench

        gpu_bench.bench(arguments.models, tuple(arguments.target), arguments.rounds)
        return
    wanted = arguments.models or (EVERYTHING if arguments.all else USUAL)
    names = [name for word in wanted for name in GROUPS.get(word, [word])]
    if unknown := [name for name in names if name not in EVERYTHING]:
        parser.error(f"no such model: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        bench_cpu(names, arguments, Path(folder))
    sys.exit("\n".join(onnx_bench.disagreements) or None)


if __name__ == "__main__":
    main()
