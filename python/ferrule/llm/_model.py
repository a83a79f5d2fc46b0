"""A compiled language model, and its sessions."""

import dataclasses
import itertools
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ferrule._arguments import as_integer, as_names, type_name
from ferrule._errors import (
    FormatError,
    InvalidTypeError,
    InvalidValueError,
    OutOfRangeError,
    UnsupportedError,
)
from ferrule._model import Model
from ferrule.llm._cache import Cache
from ferrule.llm._chat import Messages
from ferrule.llm._decoder import Decoder, Vocabulary
from ferrule.llm._sampling import Sampler
from ferrule.llm._text import StopFinder, Text

Prompt: TypeAlias = str | Messages | Sequence[int]

# A file's metadata has a JSON description under the first key, and the tokenizer under the second.
DESCRIPTION, TOKENIZER, VERSION = "llm", "llm.tokenizer", 1
# A prompt is read so many tokens at a time. That bounds the working memory, and Ctrl-C is heard in between.
TOKENS_AT_ONCE = 192


def metadata_of(decoder: Decoder, vocabulary: Vocabulary) -> dict[str, str]:
    text = dataclasses.asdict(vocabulary)
    tokenizer = text.pop("tokenizer")
    description = {
        "version": VERSION,
        "layers": len(decoder.layers),
        "context": decoder.context,
        "text": text,
    }
    return {DESCRIPTION: json.dumps(description)} | ({TOKENIZER: tokenizer} if tokenizer else {})


class LanguageModel:
    """From `compile` or `load`. Any number of sessions, on any threads, may share one."""

    def __init__(self, model: Model) -> None:
        metadata = model.metadata
        if DESCRIPTION not in metadata:
            raise FormatError("this file does not come from ferrule.llm; open it with ferrule.load")
        description = json.loads(metadata[DESCRIPTION])
        if description["version"] > VERSION:
            raise UnsupportedError("this language model was saved by a later Ferrule; upgrade to open it")
        self._model, self._layers, self._context = model, description["layers"], int(description["context"])
        self._text = Text(Vocabulary(metadata.get(TOKENIZER), **description["text"]))
        logits: Any = model.outputs[0].shape
        self._vocabulary_size = int(logits[-1])

    @property
    def context(self) -> int:
        """The most tokens that a session can hold."""
        return self._context

    @property
    def vocabulary_size(self) -> int:
        return self._vocabulary_size

    @property
    def model(self) -> Model:
        """The compiled step, which takes tokens and the cache."""
        return self._model

    def encode(self, prompt: Prompt, **variables: Any) -> list[int]:
        """The tokens of a text, or of messages that await a reply. `variables` are for the chat template."""
        if isinstance(prompt, str):
            return self._text.encode(prompt)
        if isinstance(prompt, Sequence) and any(isinstance(item, Mapping) for item in prompt):
            return self._text.encode_chat(prompt, variables)  # type: ignore[arg-type]
        return as_tokens(prompt, self._vocabulary_size)

    def decode(self, tokens: Sequence[int]) -> str:
        """Special tokens are left out."""
        return self._text.decode(as_tokens(tokens, self._vocabulary_size))

    def session(self) -> "Session":
        return Session(self)

    def generate(self, prompt: Prompt, max_tokens: int | None = None, **options: Any) -> "Generation":
        """As `Session.generate`, in a session of its own."""
        return self.session().generate(prompt, max_tokens, **options)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one `.frl` file, with the tokenizer and the chat template."""
        self._model.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model,)

    def __repr__(self) -> str:
        return f"<ferrule.llm.LanguageModel with {self._layers} layers, for {self._context} tokens>"


def as_tokens(given: Any, vocabulary_size: int) -> list[int]:
    """One number, a list of them, or a batch of one such list."""
    tokens = given
    if type(given) is not list or not all(type(token) is int for token in given):
        try:
            array = np.asarray(given)
        except ValueError:
            array = np.asarray(None)
        if array.size and (array.dtype.kind not in "iu" or array.shape[:-1] not in ((), (1,))):
            raise InvalidTypeError(f"tokens must be one list of integers, and not this {type_name(given)}")
        tokens = array.ravel().tolist()
    if outside := [token for token in tokens if not 0 <= token < vocabulary_size]:
        raise OutOfRangeError(f"there is no token {outside[0]} in a vocabulary of {vocabulary_size}")
    return list(tokens)


class Session:
    """Owns one key-value cache. A `feed` that fails or is interrupted leaves it as it was."""

    def __init__(self, model: LanguageModel) -> None:
        self._owner, self._lock = model, threading.RLock()
        self._cache = Cache(model.model, model._layers, model.context)
        self._tokens: list[int] = []
        self._changes = 0

    @property
    def tokens(self) -> tuple[int, ...]:
        """Those that it has read."""
        return tuple(self._tokens)

    def rewind(self, length: int = 0) -> None:
        """Forgets all but the first `length` tokens."""
        with self._lock:
            del self._tokens[as_integer(length, "length", least=0) :]
            self._changes += 1

    def feed(self, token_ids: Any, all_logits: bool = False) -> NDArray[np.float32]:
        """Reads more tokens, and gives the logits of the next. With `all_logits`, a row for each."""
        tokens = as_tokens(token_ids, self._owner.vocabulary_size)
        with self._lock:
            self._require_room(len(tokens), len(self._tokens))
            return self._feed(tokens, all_logits)

    def generate(
        self,
        prompt: Prompt,
        max_tokens: int | None = None,
        *,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        min_p: float = 0,
        seed: int | None = None,
        stop: str | Sequence[str] = (),
    ) -> "Generation":
        """Continues a text, or replies to messages. The result gives the new text a piece at a time.

        Args:
            prompt: A text, a list of `{"role": ..., "content": ...}`, or tokens. It is the whole
                conversation so far. What the session has read of it already is not read again.
            max_tokens: The most to generate. By default, until the model ends its text or fills its context.
            temperature: 0 takes the likeliest token each time, and 1 draws by the model's own odds.
            top_k: Draws only from this many of the likeliest.
            top_p: Draws only from the fewest whose odds add up to this.
            min_p: Draws only from those that are at least this likely, relative to the likeliest.
            seed: Makes the draws repeatable.
            stop: Strings that end the text, and are not part of it.
        """
        sampler, stops = Sampler(temperature, top_k, top_p, min_p), as_names(stop or (), "stop")
        if "" in stops:
            raise InvalidValueError("a stop string cannot be empty")
        seed = None if seed is None else as_integer(seed, "seed", least=0)
        random = None if sampler.is_greedy else np.random.default_rng(seed)
        most = self._owner.context if max_tokens is None else as_integer(max_tokens, "max_tokens", least=0)
        tokens = self._owner.encode(prompt)
        self._require_room(len(tokens), 0)
        return Generation(self, tokens, most, lambda logits: sampler.choose(logits, random), stops)

    def _require_room(self, count: int, held: int) -> None:
        if count == 0:
            raise InvalidValueError("there are no tokens to read")
        if held + count > (context := self._owner.context):
            after = f", after the {held} that the session holds," if held else ""
            raise InvalidValueError(f"{count} tokens{after} do not fit in the model's context of {context}")

    def _feed(self, tokens: list[int], all_logits: bool = False) -> NDArray[np.float32]:
        held, cache = len(self._tokens), self._cache
        cache.reserve(held + len(tokens), held)
        logits = np.empty((len(tokens) if all_logits else 0, self._owner.vocabulary_size), np.float32)
        for first in range(0, len(tokens), TOKENS_AT_ONCE):
            part = np.array(tokens[first : first + TOKENS_AT_ONCE])[:, None]
            is_last = first + len(part) == len(tokens)
            wanted = np.arange(0 if all_logits else len(part) - is_last, len(part))
            rows = cache.step(part, np.array(held + first), wanted)
            if all_logits:
                logits[first : first + len(part)] = rows
        self._tokens += tokens
        self._changes += 1
        return logits if all_logits else rows[0]

    def _read_prompt(self, prompt: list[int]) -> tuple[NDArray[np.float32], int]:
        """Gives the logits, and how many tokens it had to read. The last is always one of them."""
        pairs = zip(self._tokens, prompt[:-1], strict=False)
        shared = sum(itertools.takewhile(bool, (held == given for held, given in pairs)))
        self.rewind(shared)
        return self._feed(prompt[shared:]), len(prompt) - shared


class Generation:
    """An iterator over the pieces of a text. The model works only when it is asked for the next.

    Attributes:
        tokens: Those generated so far, without the one that ends the text.
        stop_reason: None until it has ended. Then "end", "stop", "max_tokens" or "context".
        prompt_tokens, prompt_seconds: How many of the prompt's tokens had to be read, and how long that took.
        seconds: The time that generating has taken since.
    """

    def __init__(self, session: Session, prompt: list[int], most: int, choose: Any, stops: list[str]) -> None:
        self.tokens: list[int] = []
        self.stop_reason: str | None = None
        self.prompt_tokens, self.prompt_seconds, self.seconds, self._steps = 0, 0.0, 0.0, 0
        text = session._owner._text
        text.decode([])  # A model with no tokenizer says so now.
        self._finder = StopFinder(stops)
        self._pieces = self._finder.cut(text.stream(prompt, self._draw(session, prompt, most, choose)))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        finally:
            if self._finder.has_stopped:
                self.stop_reason = "stop"

    @property
    def tokens_per_second(self) -> float:
        """After the first, which the prompt gives."""
        return self._steps / self.seconds if self._steps else 0.0

    def _draw(self, session: Session, prompt: list[int], most: int, choose: Any) -> Iterator[int]:
        changes = None
        while len(self.tokens) < most:
            start = time.perf_counter()
            with session._lock:
                if changes is None:
                    logits, self.prompt_tokens = session._read_prompt(prompt)
                    self.prompt_seconds, start = time.perf_counter() - start, time.perf_counter()
                elif changes != session._changes:
                    raise InvalidValueError("the session was used for something else during this generation")
                elif len(prompt) + len(self.tokens) > session._owner.context:
                    self.stop_reason = "context"
                    return
                else:
                    logits = session._feed(self.tokens[-1:])
                    self._steps += 1
                changes = session._changes
            token = choose(logits)
            self.seconds += time.perf_counter() - start
            if token in session._owner._text.end_tokens:
                self.stop_reason = "end"
                return
            self.tokens.append(token)
            yield token
        self.stop_reason = "max_tokens"
