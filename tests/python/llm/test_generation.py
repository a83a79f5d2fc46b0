"""Sessions, sampling, text and the commands."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

import ferrule
from ferrule import ir, llm
from ferrule.llm._cache import Cache
from ferrule.llm._chat import render
from ferrule.llm._sampling import Sampler
from ferrule.llm._text import StopFinder
from language_models import (
    TEXT,
    TOKENS,
    VOCABULARY,
    error_of,
    greedy_tokens,
    logits_of,
    saved,
    seeded,
    tokenizer,
)

MESSAGES = [{"role": "user", "content": " Why? "}]


@pytest.fixture(scope="module")
def network():
    return seeded()


@pytest.fixture(scope="module")
def path(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("llm")
    llm.compile(saved(network, folder / "source"), cache=False).save(folder / "model.frl")
    return folder / "model.frl"


@pytest.fixture(scope="module")
def model(path):
    return llm.load(path, threads=2)


def test_greedy_text_is_that_of_transformers(network, model):
    prompt = tokenizer().encode(TEXT)
    want = greedy_tokens(network, prompt, 40)
    generation = model.generate(TEXT, max_tokens=40)
    assert "".join(generation) == tokenizer().decode(want, skip_special_tokens=True)
    assert (generation.tokens, generation.stop_reason) == (want, "max_tokens")
    assert generation.prompt_tokens == len(prompt)


def test_the_cache_grows_and_long_prompts_go_in_parts(network, model, rng):
    tokens, session = rng.integers(VOCABULARY, size=600).tolist(), model.session()
    want = logits_of(network, tokens)
    session.feed(tokens[:9])
    assert error_of(session.feed(tokens[9:300]), want[299]) < 1e-5
    assert error_of(session.feed(tokens[300:], all_logits=True), want[300:]) < 1e-5
    session.rewind(100)
    assert error_of(session.feed(tokens[100]), want[100]) < 1e-5


def test_a_conversation_reads_only_what_is_new(model):
    session = model.session()
    reply = "".join(session.generate(MESSAGES, 5))
    longer = [*MESSAGES, {"role": "assistant", "content": reply}, {"role": "user", "content": TEXT}]
    again, fresh = session.generate(longer, 9), model.generate(longer, 9)
    assert list(again) == list(fresh)
    assert again.prompt_tokens <= fresh.prompt_tokens - len(model.encode(MESSAGES))


def test_the_chat_template_gives_the_tokens_of_transformers(model):
    want = tokenizer().apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_dict=False, extra={"é": "<"}
    )
    assert model.encode(MESSAGES, extra={"é": "<"}) == want
    with pytest.raises(ferrule.InvalidValueError, match="refused these messages: no tools"):
        model.encode([{"role": "tool", "content": ""}])


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
        "{{ raise_exception.__globals__.time }}",
        "{{ messages.clear() }}",
        "{% include 'other' %}",
        "{{ 'x' * 10**11 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% for i in range(99999) %}{{ 'x' * 9999 }}{% endfor %}",
        "{% if %}",
    ],
)
def test_a_template_stays_in_its_sandbox(template):
    with pytest.raises(ferrule.InvalidValueError, match="the chat template failed"):
        render(template, MESSAGES, {})


@pytest.mark.parametrize(
    ("options", "warper"),
    [
        ((0.5, None, 1, 0), transformers.TemperatureLogitsWarper(0.5)),
        ((1, 3, 1, 0), transformers.TopKLogitsWarper(3)),
        ((1, None, 0.7, 0), transformers.TopPLogitsWarper(0.7)),
        ((1, None, 1, 0.2), transformers.MinPLogitsWarper(0.2)),
    ],
)
def test_sampling_has_the_odds_of_transformers(options, warper, rng):
    logits, draws = rng.standard_normal(12, np.float32), 4000
    odds = warper(None, torch.from_numpy(logits)[None]).softmax(-1)[0].numpy()
    counts = np.bincount([Sampler(*options).choose(logits, rng) for _ in range(draws)], minlength=len(logits))
    # Four deviations of a binomial, which is none where the odds are 0.
    assert (np.abs(counts - draws * odds) <= 4 * np.sqrt(draws * odds * (1 - odds))).all()


def test_a_seed_repeats_the_draws(model):
    texts = ["".join(model.generate(TEXT, 20, temperature=1, seed=seed)) for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]


def test_stop_strings(model):
    finder = StopFinder(["abc", "cx"])
    assert list(finder.cut(["1a", "b", "2ab", "cx", "never"])) == ["1", "ab2"]
    assert finder.has_stopped
    assert list(StopFinder(["abc"]).cut(["1", "ab"])) == ["1", "ab"]

    whole = "".join(model.generate(TEXT, 30))
    generation = model.generate(TEXT, 30, stop=whole[9:13])
    assert "".join(generation) == whole[: whole.index(whole[9:13])]
    assert generation.stop_reason == "stop"


def test_a_text_ends_with_its_end_token_or_the_context(network, model, tmp_path):
    want = greedy_tokens(network, TOKENS, 5)
    folder = saved(network, tmp_path)
    (folder / "generation_config.json").write_text(f'{{"eos_token_id": [{want[4]}]}}')
    generation = llm.compile(folder).generate(TOKENS)
    list(generation)
    assert (generation.tokens, generation.stop_reason) == (want[: want.index(want[4])], "end")

    generation = model.generate([5] * 598)
    list(generation)
    assert (len(generation.tokens), generation.stop_reason) == (3, "context")


def test_sessions_share_a_model_across_threads(model):
    prompts = [TOKENS[:n] for n in range(3, 11)]
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda prompt: "".join(model.generate(prompt, 30)), prompts))
    assert texts == ["".join(pickle.loads(pickle.dumps(model)).generate(prompt, 30)) for prompt in prompts]


def test_a_session_stays_usable_after_bad_input(network, model, monkeypatch):
    session = model.session()
    session.feed(TOKENS[:5])
    for call, kind, message in [
        (
            lambda: session.feed([1] * 596),
            ferrule.InvalidValueError,
            "596 tokens, after the 5 .* context of 600",
        ),
        (lambda: session.generate("x " * 600), ferrule.InvalidValueError, "do not fit"),
        (lambda: session.generate(""), ferrule.InvalidValueError, "no tokens"),
        (lambda: session.feed([]), ferrule.InvalidValueError, "no tokens"),
        (lambda: session.feed([1, -1]), ferrule.OutOfRangeError, "no token -1"),
        (lambda: session.feed([VOCABULARY]), ferrule.OutOfRangeError, "vocabulary of 320"),
        (lambda: session.feed([1.5]), ferrule.InvalidTypeError, "integers"),
        (lambda: session.feed([[1], [2]]), ferrule.InvalidTypeError, "one list"),
        (lambda: session.generate("x", temperature=-1), ferrule.InvalidValueError, "temperature"),
        (lambda: session.generate("x", top_p=float("nan")), ferrule.InvalidValueError, "top_p"),
        (lambda: session.generate("x", stop=[""]), ferrule.InvalidValueError, "empty"),
        (lambda: session.generate([{"content": "x"}]), ferrule.InvalidTypeError, "a role"),
    ]:
        with pytest.raises(kind, match=message):
            call()

    def interrupted(*arguments, step=Cache.step):
        step(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Cache, "step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            session.feed([7] * 400)
    assert error_of(session.feed(TOKENS[5:]), logits_of(network)[-1]) < 1e-5


def test_a_generation_notices_another_use_of_its_session(model):
    session = model.session()
    generation = session.generate(TEXT, 50)
    next(generation)
    session.feed([1])
    with pytest.raises(ferrule.InvalidValueError, match="something else"):
        list(generation)


def test_another_kind_of_file(tmp_path):
    x = ir.Var("x", ir.TensorType((), "float32"))
    ferrule.compile(ir.Function([x], -x)).save(tmp_path / "model.frl")
    with pytest.raises(ferrule.FormatError, match=r"open it with ferrule\.load"):
        llm.load(tmp_path / "model.frl")


def command(*words, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-m", "ferrule", *map(str, words)], **pipes | options)


def test_the_command_generates_without_pytorch(model, path, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    words = (
        "generate",
        path.parent / "source",
        "--prompt",
        TEXT,
        "--max-tokens",
        12,
        "--save",
        tmp_path / "m.frl",
    )
    out, errors = command(*words, env=os.environ | {"PYTHONPATH": str(tmp_path)}).communicate()
    assert out.decode() == "".join(model.generate(TEXT, 12)) + "\n"
    assert b"wrote 12 at" in errors
    assert b"tokens a second" in errors
    assert llm.load(tmp_path / "m.frl").context == 600


def test_a_chat_goes_on_after_an_error(model, path):
    chat = command("chat", path, "--max-tokens", 6)
    out, errors = chat.communicate(b"x " * 700 + b"\nWhy?\n")
    assert out.decode() == "".join(model.generate(MESSAGES, 6)) + "\n"
    assert b"do not fit" in errors
    assert chat.returncode == 1


def test_ctrl_c_stops_a_generation(tmp_path):
    folder = saved(seeded(max_position_embeddings=10**6), tmp_path)
    (folder / "tokenizer_config.json").unlink()  # Nothing now ends the text.
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = command("generate", folder, "--prompt", "x", "--max-tokens", 10**6, preexec_fn=restore)
    process.stdout.read(1)
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=60)[1]
    assert (process.returncode, b"Traceback" in errors) == (130, False)
