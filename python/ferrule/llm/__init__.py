"""Compiles language models from Hugging Face's layout or GGUF, and generates text. See docs/llm.md."""

from ferrule.llm._compile import compile, load
from ferrule.llm._model import Generation, LanguageModel, Session

__all__ = ["Generation", "LanguageModel", "Session", "compile", "load"]
