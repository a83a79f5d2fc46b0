"""Language models in 4 bits, beside llama.cpp and ONNX Runtime GenAI: their speed, memory and quality.

The files that the peers read are made on first use, and kept in the user's cache folder.
"""

import itertools
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import ferrule
import measure
import zoo
from costs import row

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# With the small model's vocabulary, this is 1.07 billion weights.
LARGE = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 64,
}
PROMPT, CONTEXTS, STEPS = 512, (128, 2048), 24
ROOM = 2304
TOKENS = np.random.default_rng(0).integers(1000, 40000, ROOM).tolist()
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


# ---- Files ----


def kept(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(unfinished := path.with_name(f"unfinished-{path.name}"))
        unfinished.rename(path)
    return path


def write_folder(name: str, folder: Path) -> None:
    import transformers

    transformers.set_seed(0)
    models = transformers.AutoModelForCausalLM
    seeded = partial(models.from_config, transformers.AutoConfig.from_pretrained(SMALL, **LARGE))
    (models.from_pretrained(SMALL) if name == "smollm2_135m" else seeded()).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMALL).save_pretrained(folder)


def folder_of(name: str) -> Path:
    return kept(zoo.CACHE / name / "source", partial(measure.in_fresh_process, write_folder, name))


def write_gguf(folder: Path, path: Path) -> None:
    import gguf
    import transformers

    import gguf_files

    network, tokenizer = transformers.AutoModelForCausalLM.from_pretrained(folder), transformers.AutoTokenizer
    store = gguf_files.stored_as(gguf.GGMLQuantizationType.F16)
    gguf_files.write(path, network, store, tokenizer.from_pretrained(folder), "smollm")


def gguf_of(name: str, kind: str) -> Path:
    """As llama.cpp's own quantiser writes it."""
    import llama_cpp

    def quantise(path: Path) -> None:
        source = kept(
            path.with_name("F16.gguf"), partial(measure.in_fresh_process, write_gguf, folder_of(name))
        )
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        llama_cpp._logger.set_verbose(False)
        if llama_cpp.llama_model_quantize(bytes(source), bytes(path), options):
            raise RuntimeError(f"llama.cpp could not write {kind}")

    return kept(zoo.CACHE / name / f"{kind}.gguf", quantise)


def onnx_of(name: str) -> Path:
    def build(folder: Path) -> None:
        options = ["-p", "int4", "-e", "cpu", "--extra_options", "prune_lm_head=true"]
        places = ["-i", folder_of(name), "-o", folder, "-c", folder / "work"]
        command = [sys.executable, "-m", "onnxruntime_genai.models.builder", *places, *options]
        subprocess.run(command, check=True, capture_output=True)

    return kept(zoo.CACHE / name / "int4", build)


# ---- Engines ----


class Engine(Protocol):
    def rewind(self, length: int) -> None: ...
    def feed(self, tokens: list[int], /) -> Any: ...


class LlamaCpp:
    def __init__(self, path: Path, threads: int, **options: Any) -> None:
        import llama_cpp

        options |= {"n_threads": threads, "n_threads_batch": threads, "n_ctx": ROOM, "verbose": False}
        self.model = llama_cpp.Llama(str(path), **options)

    def rewind(self, length: int) -> None:
        self.model.n_tokens = length

    def feed(self, tokens: list[int], all_logits: bool = False) -> Any:
        self.model.eval(tokens)
        return self.model.scores[: len(tokens)] if all_logits else None


class GenAi:
    def __init__(self, folder: Path, threads: int) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(folder))
        config.overlay(
            f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {threads}}}}}}}}}'
        )
        self.model = genai.Model(config)
        options = genai.GeneratorParams(self.model)
        options.set_search_options(max_length=ROOM)
        self.generator = genai.Generator(self.model, options)

    def rewind(self, length: int) -> None:
        self.generator.rewind_to(length)

    def feed(self, tokens: list[int]) -> None:
        self.generator.append_tokens(np.array(tokens, np.int32))


def seconds_for(engine: Engine, tokens: list[int]) -> float:
    start = time.perf_counter()
    engine.feed(tokens)
    return time.perf_counter() - start


def prompt_rate(engine: Engine) -> float:
    engine.rewind(0)
    return PROMPT / seconds_for(engine, TOKENS[:PROMPT])


def decoding_rate(context: int, engine: Engine) -> float:
    engine.rewind(context)
    return 1 / statistics.median(seconds_for(engine, [token]) for token in TOKENS[:STEPS])


def rates_of(engines: list[Engine], rounds: int) -> np.ndarray:
    """[engine, prompt or context]. They take turns, and each figure is a median."""

    def in_turns(rate: Callable[[Engine], float], count: int) -> np.ndarray:
        def after_a_pause(engine: Engine) -> float:
            time.sleep(measure.STEADY.pause)
            return rate(engine)

        return np.median([list(map(after_a_pause, engines)) for _ in range(count)], axis=0)

    prompts = in_turns(prompt_rate, max(rounds // 3, 1))
    for engine in engines:
        engine.feed(TOKENS[PROMPT : CONTEXTS[-1] + 1])
    longest_first = [in_turns(partial(decoding_rate, context), rounds) for context in CONTEXTS[::-1]]
    return np.array([prompts, *longest_first[::-1]]).T


# ---- Tables ----


def in_python_alone(code: str, *arguments: object) -> list[float]:
    """The seconds and the peak MiB of a process that has imported nothing but Ferrule."""
    program = (
        f"import sys, ferrule; arguments = sys.argv[1:]; {code}; print(open('/proc/self/status').read())"
    )
    start = time.perf_counter()
    status = subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)], text=True)
    return [time.perf_counter() - start, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024]


COMPILE = "ferrule.llm.compile(arguments[0], 'q4', calibration=False, cache=False).save(arguments[1])"
GENERATE = "list(ferrule.llm.load(arguments[0], 2).generate('Once upon a time. ' * 100, 16))"


def megabytes(path: Path) -> str:
    files = path.glob("model.onnx*") if path.is_dir() else [path]
    return f"{sum(file.stat().st_size for file in files) / 1e6:.0f}"


def speed(name: str, threads: int, rounds: int, folder: Path) -> None:
    own, gguf, onnx = folder / f"{name}.frl", gguf_of(name, "Q4_0"), onnx_of(name)
    seconds, compiling = in_python_alone(COMPILE, folder_of(name), own)
    generating = in_python_alone(GENERATE, own)[1]
    engines: dict[tuple[str, Path], Engine] = {
        ("Ferrule, q4", own): ferrule.llm.load(own, threads).session(),
        ("Ferrule, Q4_0", gguf): ferrule.llm.compile(gguf, threads=threads, cache=False).session(),
        ("llama.cpp, Q4_0", gguf): LlamaCpp(gguf, threads),
        ("llama.cpp, Q4_0, flash attention", gguf): LlamaCpp(gguf, threads, flash_attn=True),
        ("ONNX Runtime GenAI, int4", onnx): GenAi(onnx, threads),
    }
    rates = rates_of(list(engines.values()), rounds)
    print(f"\n{name}, in tokens a second. Beside Ferrule's is its speed-up over the fastest peer.\n")
    row("Engine", "File, MB", f"Prompt of {PROMPT}", *(f"Decoding at {context}" for context in CONTEXTS))
    print("|---" * 5 + "|")
    for i, ((engine, path), own_rates) in enumerate(zip(engines, rates, strict=True)):
        pairs = zip(own_rates, rates[2:].max(axis=0), strict=True)
        row(engine, megabytes(path), *(f"{a:.1f}" + f" ({a / b:.2f}x)" * (i < 2) for a, b in pairs))
    bandwidth = ferrule._core.Roofline(threads).bytes_per_second(2**30)
    print(
        f"\nDecoding read {own.stat().st_size * rates[0, 1] / 1e9:.1f} GB/s, and a plain loop "
        f"{bandwidth / 1e9:.1f}. Compiling took {seconds:.1f} s and {compiling:.0f} MiB. Generating after "
        f"500 tokens took {generating:.0f} MiB. The file is {own.stat().st_size / 2**20:.0f} of those, and "
        f"importing Ferrule takes {in_python_alone('pass')[1]:.0f}."
    )


def same_onnx_file(name: str, threads: int, rounds: int) -> None:
    path = onnx_of(name) / "model.onnx"
    model, peer = ferrule.compile(path, threads=threads, cache=False), measure.open_peer(path, threads)
    print(
        f"\nThe int4 ONNX file of {name}, in ms.\n\n| Tokens | Ferrule | ONNX Runtime | Speed-up |\n"
        + "|---" * 4
        + "|"
    )
    for seen, new in [(0, PROMPT), *zip(CONTEXTS, itertools.repeat(1))]:
        feeds = {"input_ids": np.array([TOKENS[:new]]), "attention_mask": np.ones((1, seen + new), np.int64)}
        for port in peer.get_inputs()[2:]:
            head_size = port.shape[3] if isinstance(port.shape[3], int) else LARGE["head_dim"]
            feeds[port.name] = np.full((1, port.shape[1], seen, head_size), 0.1, np.float32)
        result = measure.compare(partial(model.run, feeds), partial(peer.run, None, feeds), rounds)
        row(f"{new} after {seen}", f"{result.ours * 1e3:.1f}", f"{result.theirs * 1e3:.1f}", result)


def log_odds(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def held_out_texts(model: ferrule.llm.LanguageModel) -> list[list[int]]:
    """Eight passages of Python's reference manual, which every installation has."""
    from pydoc_data.topics import topics

    passages = (model.encode(" ".join(text.split()))[:PROMPT] for _, text in sorted(topics.items()))
    return [tokens for tokens in passages if len(tokens) == PROMPT][::4][:8]


def quality(name: str, threads: int, folder: Path) -> None:
    exact = ferrule.llm.compile(folder_of(name), "f32", threads=threads, cache=False)
    texts = held_out_texts(exact)
    wanted = [log_odds(exact.session().feed(text, all_logits=True)) for text in texts]

    def report(label: str, path: Path, engine: Any) -> None:
        divergences = []
        for text, want in zip(texts, wanted, strict=True):
            engine.rewind(0)
            divergences.append(
                (np.exp(want) * (want - log_odds(engine.feed(text, all_logits=True)))).sum(axis=1)
            )
        row(label, megabytes(path), f"{np.mean(divergences):.3f}")

    print(f"\nThe KL divergence of {name} from f32.\n\n| Weights | File, MB | Divergence |\n|---|---|---|")
    for weights, calibration in [("q4", True), ("q4", False), ("q8", False)]:
        start, path = time.perf_counter(), folder / "quality.frl"
        model = ferrule.llm.compile(
            folder_of(name), weights, calibration=calibration, threads=threads, cache=False
        )
        seconds = time.perf_counter() - start
        model.save(path)
        report(f"Ferrule, {weights}{', calibrated' * calibration} ({seconds:.0f} s)", path, model.session())
    for kind in ("Q4_0", "IQ4_NL", "Q4_K_M"):
        report(
            f"llama.cpp, {kind}", gguf_of(name, kind), LlamaCpp(gguf_of(name, kind), threads, logits_all=True)
        )


def bench(names: list[str], threads: int, rounds: int, folder: Path) -> None:
    for name in names:
        if name == "llm_quality":
            quality("smollm2_135m", threads, folder)
        elif name == "llm_onnx":
            same_onnx_file("smollm2_135m", threads, rounds)
        else:
            speed(name, threads, rounds, folder)
