"""One description of a decoder, which serves every family and every format.

Tensors have the names that GGUF gives them, such as `blk.0.attn_q.weight`. A matrix is [outputs, inputs].
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ferrule._errors import FormatError, UnsupportedError
from ferrule.llm._weights import Tensor

EMBEDDING, HEAD = "token_embd.weight", "output.weight"


@dataclass(frozen=True)
class Rotary:
    frequencies: tuple[float, ...]  # Of each pair of features, in radians a position.
    magnitude: float = 1
    interleaved: bool = False


@dataclass(frozen=True)
class Layer:
    """What may differ from one layer to the next."""

    rotary: Rotary | None
    window: int | None = None  # How many keys a query sees, its own included.


@dataclass(frozen=True)
class Decoder:
    vocabulary: int
    width: int
    inner: int  # The width within a feed-forward network.
    heads: int
    key_heads: int
    head_size: int
    context: int
    layers: tuple[Layer, ...]
    activation: str
    epsilon: float
    is_tied: bool = False  # The embedding is also the last matrix.
    is_gated: bool = True
    centres_norms: bool = False
    norms_heads: bool = False  # Those of the queries and the keys.
    norms_outputs: bool = False  # Those of attention and of the feed-forward network.
    biased: frozenset[str] = frozenset()  # The parts, such as `attn_q`, that add a bias.
    learnt_positions: int = 0
    embedding_scale: float = 1
    score_scale: float | None = None
    score_cap: float = 0
    logit_cap: float = 0

    def projections(self) -> dict[str, tuple[int, int]]:
        """The matrices of a layer."""
        queries, keys = self.heads * self.head_size, self.key_heads * self.head_size
        return {
            "attn_q": (queries, self.width),
            "attn_k": (keys, self.width),
            "attn_v": (keys, self.width),
            "attn_output": (self.width, queries),
            **({"ffn_gate": (self.inner, self.width)} if self.is_gated else {}),
            "ffn_up": (self.inner, self.width),
            "ffn_down": (self.width, self.inner),
        }

    def _with_biases(self, parts: dict[str, tuple[int, ...]]) -> Iterator[tuple[str, tuple[int, ...]]]:
        for part, shape in parts.items():
            yield f"{part}.weight", shape
            if part in self.biased:
                yield f"{part}.bias", shape[:1]

    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        norms = dict.fromkeys(["attn_norm", "ffn_norm"], self.width)
        if self.norms_outputs:
            norms |= dict.fromkeys(["post_attention_norm", "post_ffw_norm"], self.width)
        if self.norms_heads:
            norms |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], self.head_size)
        return dict(self._with_biases({**self.projections(), **{part: (n,) for part, n in norms.items()}}))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        parts: dict[str, tuple[int, ...]] = {
            "token_embd": (self.vocabulary, self.width),
            "output_norm": (self.width,),
        }
        if self.learnt_positions:
            parts["position_embd"] = (self.learnt_positions, self.width)
        if not self.is_tied:
            parts["output"] = (self.vocabulary, self.width)
        of_a_layer = self.layer_shapes().items()
        layers = {f"blk.{i}.{name}": shape for i in range(len(self.layers)) for name, shape in of_a_layer}
        return dict(self._with_biases(parts)) | layers

    @property
    def head(self) -> str:
        return EMBEDDING if self.is_tied else HEAD


@dataclass
class Vocabulary:
    """What turns text into tokens. A model that has none can still be fed their numbers."""

    tokenizer: str | None = None  # As the `tokenizers` package saves one.
    why_no_tokenizer: str = "its source had none"
    chat_template: str | None = None
    special_tokens: dict[str, str] = field(default_factory=dict)  # For the template: `bos_token` and so on.
    end_tokens: list[int] = field(default_factory=list)


@dataclass
class Checkpoint:
    """Splits the matrices that a source keeps as one, and checks the tensors against the decoder."""

    source: str
    decoder: Decoder
    tensors: dict[str, Tensor]
    vocabulary: Vocabulary
    own_names: dict[str, str] = field(default_factory=dict)  # What the source calls them, for messages.

    def __post_init__(self) -> None:
        shapes = self.decoder.shapes()
        for name in list(self.tensors):
            if "attn_qkv" in name:
                self._split(name, [name.replace("qkv", part) for part in "qkv"], shapes)
            elif "ffn_up" in name and (gate := name.replace("up", "gate")) not in self.tensors:
                self._split(name, [gate, name], shapes)
        if unused := [name for name in self.tensors if name not in shapes]:
            raise UnsupportedError(f"{self._about(unused[0])} has no place in the decoder that is described")
        for name, shape in shapes.items():
            if name not in self.tensors:
                raise FormatError(f"{self._about(name)} is missing")
            if (found := self.tensors[name].shape) != shape:
                raise FormatError(
                    f"{self._about(name)} is {list(found)}, where the settings ask for {list(shape)}"
                )

    def _about(self, name: str) -> str:
        return f"tensor {self.own_names.get(name, name)!r} of {self.source}"

    def _split(self, name: str, parts: list[str], shapes: dict[str, tuple[int, ...]]) -> None:
        lengths = [shapes.get(part, (0,))[0] for part in parts]
        if not all(lengths) or self.tensors[name].shape[:1] != (sum(lengths),):
            return
        whole, first = self.tensors.pop(name), 0
        for part, length in zip(parts, lengths, strict=True):
            self.tensors[part] = whole.rows(first, first + length)
            first += length
