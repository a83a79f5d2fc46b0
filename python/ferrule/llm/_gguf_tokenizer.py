"""Restates a GGUF file's vocabulary in the JSON form of the `tokenizers` package."""

import json
from typing import Any

from ferrule._errors import Error, FormatError
from ferrule.llm._decoder import Vocabulary
from ferrule.llm._settings import Settings

PREFIX = "tokenizer.ggml."
NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
SPACE = "\u2581"
LONGEST_PIECE = 64
# Converters often name only one of the tokens that end a turn.
ENDS_OF_TURNS = {"<|im_end|>", "<|eot_id|>", "<|end|>", "<end_of_turn>", "<|endoftext|>"}


def _bytes(splits_words: bool) -> dict[str, Any]:
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": splits_words}


def _by_pattern(digits: int) -> list[dict[str, Any]]:
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        rf"\p{{N}}{{1,{digits}}}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
        _bytes(False),
    ]


# How each kind of vocabulary cuts a text before it merges bytes.
SPLITTERS = {
    "gpt-2": [_bytes(True)],
    **dict.fromkeys(["smollm", "starcoder"], [{"type": "Digits", "individual_digits": True}, _bytes(True)]),  # noqa: RUF024
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3"], _by_pattern(3)),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _by_pattern(1)),
}


def _list(own: Settings, key: str, kind: type, length: int | None = None) -> list[Any]:
    items = own.get(key, list)
    if not items or type(items[0]) is not kind or length not in (None, len(items)):
        raise FormatError(f"{PREFIX}{key} in {own.source} does not fit its vocabulary")
    return items


def _byte_pairs(own: Settings, numbers: dict[str, int]) -> dict[str, Any]:
    splitters, name = own.choice("pre", SPLITTERS), own.get("pre", str)
    merges = [merge.split(" ", 1) for merge in _list(own, "merges", str)]
    return {
        "normalizer": {"type": "NFC"} if "qwen" in name else None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "model": {"type": "BPE", "vocab": numbers, "merges": merges, "ignore_merges": "llama" in name},
        "decoder": _bytes(False),
    }


def _sentence_pieces(own: Settings, numbers: dict[str, int]) -> dict[str, Any]:
    """SentencePiece joins the two neighbours that give the piece with the best score."""
    scores = _list(own, "scores", float, len(own.values["tokens"]))
    pieces = sorted(
        (piece for piece in numbers if len(piece) <= LONGEST_PIECE), key=lambda p: -scores[numbers[p]]
    )
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in pieces
        for cut in range(1, len(piece))
        if piece[:cut] in numbers and piece[cut:] in numbers
    ]
    normalizers: list[dict[str, Any]] = [{"type": "Replace", "pattern": {"String": " "}, "content": SPACE}]
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": SPACE}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if own.get("add_space_prefix", bool, True):
        normalizers.insert(0, {"type": "Prepend", "prepend": SPACE})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": {"type": "BPE", "vocab": numbers, "merges": merges, "byte_fallback": True},
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _starting_with(token: str, number: int) -> dict[str, Any]:
    first, text = {"SpecialToken": {"id": token, "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}
    return {
        "type": "TemplateProcessing",
        "single": [first, text],
        "pair": [first, text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {token: {"id": token, "ids": [number], "tokens": [token]}},
    }


def _vocabulary(own: Settings, chat_template: str | None) -> Vocabulary:
    describe = own.choice("model", {"gpt2": _byte_pairs, "llama": _sentence_pieces})
    tokens = _list(own, "tokens", str)
    kinds = _list(own, "token_type", int, len(tokens)) if own.has("token_type") else [NORMAL] * len(tokens)
    numbers = {token: number for number, token in reversed(list(enumerate(tokens)))}
    roles = {
        role: number
        for role in ("bos", "eos", "eot", "eom", "unknown")
        if 0 <= (number := own.get(f"{role}_token_id", int, -1)) < len(tokens)
    }
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    description = describe(own, numbers)
    description["added_tokens"] = [
        {"id": number, "content": token, "special": kind != USER_DEFINED, **flags}
        for number, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if kind in (UNKNOWN, CONTROL, USER_DEFINED)
    ]
    is_usual = describe is _sentence_pieces or description["model"]["ignore_merges"]
    if "bos" in roles and own.get("add_bos_token", bool, is_usual):
        description["post_processor"] = _starting_with(tokens[roles["bos"]], roles["bos"])
    ends = {roles[role] for role in ("eos", "eot", "eom") if role in roles}
    return Vocabulary(
        json.dumps(description, ensure_ascii=False, separators=(",", ":")),
        chat_template=chat_template,
        special_tokens={f"{role}_token": tokens[roles[role]] for role in ("bos", "eos") if role in roles},
        end_tokens=sorted(ends | {numbers[token] for token in ENDS_OF_TURNS if token in numbers}),
    )


def vocabulary_of(whole: Settings) -> Vocabulary:
    values = {
        key.removeprefix(PREFIX): value for key, value in whole.values.items() if key.startswith(PREFIX)
    }
    own = Settings(values, f"the tokenizer of {whole.source}")
    try:
        return _vocabulary(own, whole.get("tokenizer.chat_template", str, "") or None)
    except Error as error:  # The model still takes the numbers of tokens.
        return Vocabulary(why_no_tokenizer=str(error))
