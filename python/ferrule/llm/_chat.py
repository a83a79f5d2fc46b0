"""Turns messages into a prompt. A chat template is a stranger's code, so it runs in Jinja's sandbox."""

import functools
import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ferrule._arguments import type_name
from ferrule._errors import Error, InvalidTypeError, InvalidValueError
from ferrule.llm._extras import need

Messages = Sequence[Mapping[str, Any]]

LONGEST_PROMPT = 2**26
# It marks the assistant's words, for training.
GENERATION_TAG = re.compile(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})")


def _refuse(message: object) -> NoReturn:
    raise InvalidValueError(f"the chat template refused these messages: {message}")


def _limited(_context: Any, operator: str, a: Any, b: Any) -> Any:
    """The sandbox itself would let one product fill the memory."""
    count, repeated = (a, b) if isinstance(a, int) else (b, a)
    size = count * len(repeated) if operator == "*" and hasattr(repeated, "__len__") else 0
    if size > LONGEST_PROMPT or (operator == "**" and max(abs(a), abs(b)) > 1024):
        raise OverflowError(f"the result of {operator} is too large")
    return a * b if operator == "*" else a**b


@functools.lru_cache(maxsize=8)
def _compiled(template: str) -> Any:
    environment = need("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.intercepted_binops, environment.call_binop = {"*", "**"}, _limited
    # Jinja's own filter escapes for HTML.
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    environment.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    return environment.from_string(GENERATION_TAG.sub(r"\1with\2", template))


def render(template: str, messages: Messages, variables: Mapping[str, Any]) -> str:
    for message in messages:
        if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
            raise InvalidTypeError(
                f"a message must be a dict with a role and a content, not this {type_name(message)}"
            )
    pieces, length = [], 0
    try:
        for piece in _compiled(template).generate(
            {"messages": messages, "add_generation_prompt": True, **variables}
        ):
            pieces.append(piece)
            if (length := length + len(piece)) > LONGEST_PROMPT:
                raise OverflowError(f"it wrote more than {LONGEST_PROMPT} characters")
    except Error:
        raise
    except Exception as error:
        raise InvalidValueError(f"the chat template failed: {type_name(error)}: {error}") from error
    return "".join(pieces)
