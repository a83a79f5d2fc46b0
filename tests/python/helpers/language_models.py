"""Small decoders with seeded weights, a tokenizer for them, and what `transformers` makes of them."""

import functools

import numpy as np
import tokenizers
import torch
import transformers

VOCABULARY = 320
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 600,
    "pad_token_id": None,
    "bos_token_id": None,
    "eos_token_id": None,
}
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=23).tolist()
TEMPLATE = """{% for message in messages %}
    {% if message.role == 'tool' %}{{ raise_exception('no tools') }}{% endif %}
<|{{ message.role }}|>{% generation %}{{ message.content | trim }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{{ extra | tojson if extra }}{% endif %}"""
TEXT = "The quick brown fox, naïvely, jumps over 12345 lazy dogs.\n  日本語 isn't hard 🙂"


def seeded(family="llama", **settings):
    """Gains and biases are random too, and the weights are large enough for attention to pick its keys."""
    sizes = SIZES
    if family == "gpt2":
        sizes = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 40}
        sizes |= {key: value for key, value in SIZES.items() if "token" in key or "vocab" in key}
    if family == "phi3":
        sizes = {key: value for key, value in SIZES.items() if key != "head_dim"}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    network = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    for parameter in network.parameters():
        parameter.data += torch.randn_like(parameter) * (0.15 if parameter.ndim == 2 else 0.3)
    return network.requires_grad_(False)


@functools.cache
def tokenizer():
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=["<|end|>", "<|user|>", "<|assistant|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    model.train_from_iterator([TEXT, TEMPLATE], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=model, eos_token="<|end|>", chat_template=TEMPLATE
    )


def saved(network, folder, **options):
    network.save_pretrained(folder, **options)
    tokenizer().save_pretrained(folder)
    return folder


def logits_of(network, tokens=TOKENS):
    return network(torch.tensor([tokens])).logits[0].float().numpy()


def greedy_tokens(network, prompt, count):
    tokens = network.generate(
        torch.tensor([prompt]), max_new_tokens=count, min_new_tokens=count, do_sample=False
    )
    return tokens[0, len(prompt) :].tolist()


def fed_in_parts(model, tokens=TOKENS):
    """As a prompt, as a few tokens, and one at a time, since each has kernels of its own."""
    session = model.session()
    parts = [session.feed(part, all_logits=True) for part in (tokens[:-6], tokens[-6:-3])]
    return np.concatenate([*parts, [session.feed([token]) for token in tokens[-3:]]])


def error_of(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def kernels_of(model):
    """The names of the kernels, as its file has them."""
    return model.model._executor.to_bytes().decode("latin-1")
