"""Ranks sentences by their likeness to a query with a compiled MiniLM, beside ONNX Runtime.

Run it as `./dev demo [QUERY [SENTENCE ...]]`.
"""

import logging
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ferrule
import measure
import zoo

QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "The bakery on the corner opens at seven.",
    "Compiling a model to native code cuts its inference time.",
    "She trained for a year to run a faster marathon.",
    "Fusing layers speeds up deep learning on a CPU.",
    "The network cable under the desk came loose.",
]

Encoder = Callable[[list[str]], zoo.Feeds]


def pretrained() -> tuple[Path, Encoder]:
    tokenizer = Tokenizer.from_file(hf_hub_download(zoo.MINILM, "tokenizer.json"))
    tokenizer.enable_padding()

    def encode(texts: list[str]) -> zoo.Feeds:
        rows = tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        return {name: np.array([getattr(row, field) for row in rows]) for name, field in fields.items()}

    return zoo.minilm(), encode


def homemade(folder: Path) -> tuple[Path, Encoder]:
    """Random word vectors through a random layer. It can tell only which words two sentences share."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 20]>
        words (int64[batch, length] input_ids, int64[batch, length] attention_mask)
            => (float[batch, length, 256] y) {
            vectors = Gather(table, input_ids)
            hidden = MatMul(vectors, up)
            active = Gelu(hidden)
            change = MatMul(active, down)
            y = Add(vectors, change)
        }""")
    rng = np.random.default_rng(0)
    for name, shape, scale in [
        ("table", (4096, 256), 1),
        ("up", (256, 1024), 0.05),
        ("down", (1024, 256), 0.01),
    ]:
        weights = rng.normal(0, scale, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, folder / "words.onnx")

    def encode(texts: list[str]) -> zoo.Feeds:
        rows = [
            [1 + zlib.crc32(word.strip(".,?!").encode()) % 4095 for word in f"^ {text}".lower().split()]
            for text in texts
        ]
        ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
        return {"input_ids": ids, "attention_mask": np.sign(ids)}

    return folder / "words.onnx", encode


def main(folder: Path) -> None:
    query, sentences = (sys.argv[1:2] or [QUERY])[0], sys.argv[2:] or SENTENCES
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        path, encode = pretrained()
        print(f"Model: {zoo.MINILM}, pretrained")
    except Exception as error:  # The hub's client has many ways to say that it cannot connect.
        path, encode = homemade(folder)
        print(f"Hugging Face is out of reach ({type(error).__name__}), so this is offline.")
        print("Model: a small untrained one, built here, that matches sentences by their words")

    start = time.perf_counter()
    model = ferrule.compile(path, threads=2, cache=False)
    print(f"Compiled in {time.perf_counter() - start:.1f} s, for any batch size and length\n")

    feeds = encode([query, *sentences])
    (states,) = model.run(feeds)
    vectors = (states * feeds["attention_mask"][..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print(f"Most like {query!r}:")
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True), reverse=True):
        print(f"  {score:5.2f}  {sentence}")

    peer = measure.open_peer(path, threads=2)
    error = measure.relative_error(states, peer.run(None, feeds)[0])
    print(f"\nRelative L2 error against ONNX Runtime: {error:.1e}")
    speed = measure.compare(lambda: model.run(feeds), lambda: peer.run(None, feeds), rounds=7)
    print(
        f"On two threads: Ferrule {speed.ours * 1e3:.2f} ms, ONNX Runtime {speed.theirs * 1e3:.2f} ms, "
        f"{speed.speedup:.2f}x the speed"
    )
    if not error <= measure.TOLERANCE:
        sys.exit("The results disagree.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
