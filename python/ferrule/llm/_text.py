"""From text to tokens, and back."""

import ctypes
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ferrule._arguments import as_text
from ferrule._errors import FormatError, UnsupportedError
from ferrule.llm._chat import Messages, render
from ferrule.llm._decoder import Vocabulary
from ferrule.llm._extras import need

# A token's text may depend on the few before it, for its leading space or the start of its first character.
TOKENS_BEHIND = 6


class Text:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary

    @functools.cached_property
    def tokenizer(self) -> Any:
        if self.vocabulary.tokenizer is None:
            raise UnsupportedError(
                f"the model has no tokenizer, as {self.vocabulary.why_no_tokenizer}; "
                "a session can still be fed the numbers of tokens"
            )
        parse = need("tokenizers").Tokenizer.from_str
        try:
            tokenizer = parse(self.vocabulary.tokenizer)
        except Exception as error:  # The package has no class of its own.
            raise FormatError(f"the model's tokenizer is cut off or damaged: {error}") from error
        # Parsing takes twice the memory that the tokenizer keeps, and the heap would hold on to the rest.
        ctypes.CDLL(None).malloc_trim(0)
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    @functools.cached_property
    def end_tokens(self) -> frozenset[int]:
        named = self.tokenizer.token_to_id(self.vocabulary.special_tokens.get("eos_token", ""))
        return frozenset(self.vocabulary.end_tokens + ([] if named is None else [named]))

    def encode(self, text: str, adds_start: bool = True) -> list[int]:
        return list(self.tokenizer.encode(as_text(text, "the text"), add_special_tokens=adds_start).ids)

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        if self.vocabulary.chat_template is None:
            raise UnsupportedError("the model has no chat template; give it a text to continue")
        prompt = render(
            self.vocabulary.chat_template, messages, {**self.vocabulary.special_tokens, **variables}
        )
        return self.encode(prompt, adds_start=False)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(tokens))

    def stream(self, prompt: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """The text of the tokens, in whole characters."""
        recent = list(prompt[-TOKENS_BEHIND:])
        given, text = self.decode(recent), ""
        for token in tokens:
            recent.append(token)
            text = self.decode(recent)
            if len(text) > len(given) and not text.endswith("\ufffd"):
                yield text[len(given) :]
                recent = recent[-TOKENS_BEHIND:]
                while len(recent) > 1 and self.decode(recent).startswith("\ufffd"):
                    del recent[0]
                given, text = self.decode(recent), ""
        if rest := text[len(given) :]:
            yield rest


class StopFinder:
    """Cuts a stream of text before the first of some strings. It holds back what may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops, self.has_stopped = stops, False

    def cut(self, pieces: Iterable[str]) -> Iterator[str]:
        held = ""
        for piece in pieces:
            held += piece
            found = [held.index(stop) for stop in self._stops if stop in held]
            self.has_stopped = bool(found)
            starts = (i for i in range(len(held)) if any(stop.startswith(held[i:]) for stop in self._stops))
            free = min(found) if found else next(starts, len(held))
            if free:
                yield held[:free]
            if found:
                return
            held = held[free:]
        if held:
            yield held
