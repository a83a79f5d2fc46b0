"""The two ways to get a `LanguageModel`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from ferrule import _compile as general
from ferrule import ir
from ferrule._arguments import as_integer, as_path, as_text, as_threads, type_name
from ferrule._errors import InvalidTypeError, InvalidValueError
from ferrule.llm._decoder import Checkpoint
from ferrule.llm._folder import is_hub_name
from ferrule.llm._gguf import read_gguf
from ferrule.llm._graph import step_function
from ferrule.llm._hugging_face import read_folder
from ferrule.llm._model import LanguageModel, as_tokens, metadata_of
from ferrule.llm._quantiser import FLOATS, LEVELS, stored_weights
from ferrule.llm._text import Text


def _calibration_tokens(calibration: Any, checkpoint: Checkpoint) -> list[int] | bool:
    if calibration is None or isinstance(calibration, bool):
        return bool(calibration)
    if not isinstance(calibration, Iterable):
        raise InvalidTypeError(f"calibration must be True, False or texts, not {type_name(calibration)}")
    text, size = Text(checkpoint.vocabulary), checkpoint.decoder.vocabulary
    parts = [calibration] if isinstance(calibration, str) else calibration
    tokens = [
        n for part in parts for n in as_tokens(text.encode(part) if isinstance(part, str) else part, size)
    ]
    return tokens or False


def compile(
    source: str | os.PathLike[str],
    weights: str | None = None,
    *,
    calibration: bool | str | Iterable[str | Sequence[int]] | None = True,
    context: int | None = None,
    target: str | Sequence[str] = "cpu",
    threads: int | None = None,
    cache: bool = True,
) -> LanguageModel:
    """Compiles a language model to native code.

    Args:
        source: A model's name on Hugging Face, its folder, or a GGUF file.
        weights: "q4", "q8", "f16", "bf16" or "f32". By default they stay as the source has them. The
            first two leave alone what is quantised already.
        calibration: For "q4", True rounds the weights to suit text that the model writes itself, and False
            skips that. Or give texts of your own.
        context: The most tokens that a session holds. By default, all that the model was made for.
        target, threads, cache: As for `ferrule.compile`.
    """
    path = as_path(source, "the source")
    if weights is not None and as_text(weights, "weights") not in (*LEVELS, *FLOATS):
        raise InvalidValueError(
            f"weights cannot be {weights!r}; the choices are {', '.join([*LEVELS, *FLOATS])}"
        )
    as_threads(threads)
    read = read_folder if os.path.isdir(path) or is_hub_name(path) else read_gguf
    checkpoint = read(path, None if context is None else as_integer(context, "context", least=1))
    tokens = _calibration_tokens(calibration, checkpoint)

    def write_module() -> ir.Module:
        stored = stored_weights(checkpoint, weights, tokens)
        # A model in f32 keeps that precision in its cache too.
        is_wide = weights == "f32" or all(
            getattr(weight, "dtype", None) == "float32" for weight in stored.values()
        )
        return ir.Module(
            {"main": step_function(checkpoint.decoder, stored, "float32" if is_wide else "float16")}
        )

    step, metadata = general.Unwritten(write_module), metadata_of(checkpoint.decoder, checkpoint.vocabulary)
    return LanguageModel(general.compile(step, target, threads=threads, cache=cache, metadata=metadata))


def load(
    path: str | os.PathLike[str] | bytes, threads: int | None = None, *, mapped: bool = False
) -> LanguageModel:
    """As `ferrule.load`, for what `LanguageModel.save` wrote. Load only files that you trust."""
    return LanguageModel(general.load(path, threads, mapped=mapped))
