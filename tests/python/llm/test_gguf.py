"""GGUF's formats beside the `gguf` package, its tokenizers, and damaged files."""

import gguf
import numpy as np
import pytest
import tokenizers
from gguf import GGMLQuantizationType as Kind

import ferrule
import gguf_files
from ferrule import llm
from ferrule.llm._gguf import read_gguf
from ferrule.llm._gguf_blocks import FORMATS
from ferrule.llm._gguf_file import read_file
from ferrule.llm._text import Text
from ferrule.llm._weights import as_floats
from language_models import TEXT, error_of, fed_in_parts, kernels_of, logits_of, seeded, tokenizer

QUANTISED = [Kind(number) for number, known in FORMATS.items() if known.length > 1]


def random_records(rng, kind, shape):
    """The package can write few of the formats. These are any bytes that it reads as modest numbers."""
    length, size = gguf.GGML_QUANT_SIZES[kind]
    records = rng.integers(256, size=(np.prod(shape) // length, size), dtype=np.uint8)
    for name, (dtype, at) in FORMATS[kind].record.fields.items():
        if dtype == np.float16:
            scales = rng.uniform(0.5, 1, (len(records), 1)) * (-8 if name == "offset" else 1)
            records[:, at : at + 2] = scales.astype(np.float16).view(np.uint8)
    shrink = 0.1 / np.sqrt(np.mean(gguf.dequantize(records, kind) ** 2))
    for dtype, at in FORMATS[kind].record.fields.values():
        if dtype == np.float16:
            records[:, at : at + 2] = (records[:, at : at + 2].copy().view(dtype) * dtype.type(shrink)).view(
                np.uint8
            )
    return records.reshape(shape[0], -1)


@pytest.fixture(scope="module")
def network():
    return seeded()


@pytest.mark.parametrize("kind", [*QUANTISED, Kind.F16, Kind.BF16], ids=lambda kind: kind.name)
def test_each_format_has_the_packages_values(network, kind, rng, tmp_path):
    stored = (
        random_records(rng, kind, (5, 512))
        if kind in QUANTISED
        else gguf.quantize(rng.random((5, 512), "f"), kind)
    )
    path = gguf_files.write(
        tmp_path / "m.gguf", network, change=lambda w: w.add_tensor("x", stored, raw_dtype=kind)
    )
    tensor, want = read_file(str(path))[1]["x"], gguf.dequantize(stored, kind)
    np.testing.assert_array_equal(as_floats(tensor.read()), want)
    np.testing.assert_array_equal(as_floats(tensor.rows(2, 4).read()), want[2:4])


@pytest.mark.parametrize("kinds", [QUANTISED[:6], QUANTISED[6:], QUANTISED[:5:-1]], ids=range(3))
def test_quantised_matrices_run_as_they_are(kinds, rng, tmp_path):
    network = seeded(
        hidden_size=256, intermediate_size=512, head_dim=64, num_hidden_layers=1, tie_word_embeddings=True
    )
    turns, real = iter(kinds * 2), {}

    def store(name, array):
        if array.ndim == 1:
            return array, Kind.F32
        records = random_records(rng, kind := next(turns), array.shape)
        real[name] = gguf.dequantize(records, kind)
        return records, kind

    path = gguf_files.write(tmp_path / "levels.gguf", network, store)
    floats = gguf_files.write(
        tmp_path / "floats.gguf", network, lambda name, array: (real.get(name, array), Kind.F32)
    )
    model, want = llm.compile(path), fed_in_parts(llm.compile(floats))
    assert "block_matmul" in kernels_of(model)
    assert "packed_matmul" not in kernels_of(model)
    # Activations are rounded to 8 bits, about 0.5% at each of five products in a row.
    assert error_of(fed_in_parts(model), want) < 0.03
    assert error_of(fed_in_parts(llm.compile(path, "f32")), want) < 1e-5


def test_a_model_in_several_files(network, tmp_path):
    gguf_files.write(tmp_path / "m.gguf", network, split_max_tensors=8)
    first, second, *_ = sorted(tmp_path.glob("*.gguf"))
    assert error_of(fed_in_parts(llm.compile(first)), logits_of(network)) < 1e-5
    with pytest.raises(ferrule.FormatError, match="one part of a model"):
        llm.compile(second)
    second.unlink()
    with pytest.raises(ferrule.FileError, match=second.name):
        llm.compile(first)


def text_of(path):
    return Text(read_gguf(str(path), None).vocabulary)


def test_a_tokenizer_of_byte_pairs(network, tmp_path):
    text = text_of(gguf_files.write(tmp_path / "m.gguf", network, tokenizer=tokenizer()))
    messages = [{"role": "user", "content": TEXT}]
    assert text.encode_chat(messages, {}) == tokenizer().apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False
    )
    assert text.decode(text.encode(TEXT)) == TEXT
    assert text.end_tokens == {tokenizer().eos_token_id}


def test_a_tokenizer_of_sentence_pieces(network, tmp_path):
    trained = tokenizers.SentencePieceBPETokenizer()
    trained.train_from_iterator([TEXT[:57]] * 2, 70, show_progress=False, special_tokens=["<unk>", "<s>"])
    pieces = [trained.id_to_token(i) for i in range(trained.get_vocab_size())]

    def add_pieces(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([*pieces, *(f"<0x{byte:02X}>" for byte in range(256))])
        writer.add_token_scores([-float(i) for i in range(len(pieces) + 256)])
        writer.add_token_types([2, 3, *[1] * (len(pieces) - 2), *[6] * 256])
        writer.add_bos_token_id(1)

    text = text_of(gguf_files.write(tmp_path / "m.gguf", network, change=add_pieces))
    assert text.encode("lazy brown dogs jump") == [1, *trained.encode("lazy brown dogs jump").ids]
    tokens = text.encode(TEXT)
    assert text.decode(tokens) == TEXT
    assert text.decode(tokens[:2]) + "".join(text.stream(tokens[:2], tokens[2:])) == TEXT


def test_an_unknown_tokenizer_leaves_the_numbers_of_tokens(network, tmp_path):
    model = llm.compile(
        gguf_files.write(tmp_path / "m.gguf", network, tokenizer=tokenizer(), splitter="tekken")
    )
    with pytest.raises(ferrule.UnsupportedError, match="pre = 'tekken'"):
        model.generate("Hello")
    assert error_of(fed_in_parts(model), logits_of(network)) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda writer: writer.add_expert_count(8), "expert_count = 8"),
        (lambda writer: writer.add_max_alibi_bias(8.0), "max_alibi_bias"),
        (lambda writer: writer.add_string("general.architecture", "mamba"), "'mamba'"),
        (
            lambda writer: writer.add_tensor("x", np.zeros((1, 66), np.uint8), raw_dtype=Kind.IQ2_XXS),
            "IQ2_XXS",
        ),
        (
            lambda writer: writer.add_tensor("blk.0.ssm_a", np.zeros(4, np.float32)),
            "'blk.0.ssm_a' .* has no place",
        ),
    ],
)
def test_what_is_refused_by_name(network, change, message, tmp_path):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        llm.compile(gguf_files.write(tmp_path / "m.gguf", network, change=change))


def test_cut_off_and_foreign_files(network, tmp_path):
    path = gguf_files.write(tmp_path / "m.gguf", network, tokenizer=tokenizer())
    whole = path.read_bytes()
    for content, message in [
        (b"", "not a GGUF file"),
        (b"PK\3\4" + whole[4:], "not a GGUF file"),
        (whole[:2000], "ends within its header"),
        (whole[:-100], "reaches past its end"),
        (whole[:8] + b"\xff" * 8 + whole[16:], "tensors, and the limit is 65536"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ferrule.FormatError, match=message):
            llm.compile(path)
