"""Language models on a GPU, whose cache stays there."""

import pytest

from ferrule import llm
from language_models import TOKENS, error_of, fed_in_parts, logits_of, saved, seeded


@pytest.fixture(scope="module")
def network():
    return seeded("qwen3", tie_word_embeddings=True)


def test_f32_with_a_cache_that_grows(network, gpu, tmp_path):
    model = llm.compile(saved(network, tmp_path), target=gpu)
    assert model.model.device == gpu
    assert error_of(fed_in_parts(model), logits_of(network)) < 1e-5
    session, tokens = model.session(), TOKENS * 12
    session.feed(tokens[:9])
    assert error_of(session.feed(tokens[9:]), logits_of(network, tokens)[-1]) < 1e-5


def test_4_bits_beside_the_cpu(network, gpu, tmp_path):
    folder = saved(network, tmp_path)
    got, want = (
        fed_in_parts(llm.compile(folder, "q4", calibration=False, target=own)) for own in (gpu, "cpu")
    )
    # The CPU rounds the activations to 8 bits, about 0.5% at each of nine products in a row.
    assert error_of(got, want) < 0.05
