"""`ferrule generate` and `ferrule chat`."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path
from typing import Any

import ferrule

COMMANDS = {"generate": "Continue a text with a language model", "chat": "Talk with a language model"}
# A model's text must not reach a terminal as its commands.
CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
INTERRUPTED = 130


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"ferrule {command}", description=COMMANDS[command])
    parser.add_argument("model", help="a name on Hugging Face, a folder, a .gguf file or a .frl file")
    if command == "generate":
        parser.add_argument("--prompt", help="default: standard input")
        parser.add_argument(
            "--chat", action="store_true", help="take the prompt as a message, and reply to it"
        )
    parser.add_argument("--system", help="a first message that instructs the model")
    parser.add_argument("--threads", type=int, help="default: the cores that this process may use")

    compiling = parser.add_argument_group("compiling")
    compiling.add_argument("--weights", help="q4, q8, f16, bf16 or f32; default: as the source has them")
    compiling.add_argument("--calibration", metavar="FILE", type=Path, help="a text to round the weights for")
    compiling.add_argument("--no-calibration", action="store_true", help="round them quickly, and less well")
    compiling.add_argument("--context", type=int, help="the most tokens to hold")
    compiling.add_argument("--target", help="default: cpu")
    compiling.add_argument("--save", metavar="FILE", help="keep the compiled model as a .frl file")

    sampling = parser.add_argument_group("sampling")
    sampling.add_argument("--max-tokens", type=int, default=256 if command == "generate" else None)
    sampling.add_argument("--temperature", type=float, default=0, help="default: 0, for the likeliest token")
    sampling.add_argument("--top-k", type=int)
    sampling.add_argument("--top-p", type=float, default=1)
    sampling.add_argument("--min-p", type=float, default=0)
    sampling.add_argument("--seed", type=int)
    sampling.add_argument("--stop", action="append", default=[], help="a string that ends the text")
    return parser


def _open(arguments: argparse.Namespace) -> ferrule.llm.LanguageModel:
    options = {name: getattr(arguments, name) for name in ("weights", "context", "target", "calibration")}
    options = {name: value for name, value in options.items() if value is not None}
    if arguments.model.endswith(".frl"):
        if options:
            raise ferrule.InvalidValueError(
                f"--{next(iter(options))} is for a source, and this model is compiled"
            )
        return ferrule.llm.load(arguments.model, arguments.threads)
    given = arguments.calibration
    options["calibration"] = not arguments.no_calibration and (not given or given.read_text("utf-8-sig"))
    return ferrule.llm.compile(arguments.model, threads=arguments.threads, **options)


def _show(session: ferrule.llm.Session, prompt: Any, arguments: argparse.Namespace) -> tuple[str, bool]:
    """Gives the text, and whether Ctrl-C ended it."""
    options = ("temperature", "top_k", "top_p", "min_p", "seed", "stop")
    generation = session.generate(
        prompt, arguments.max_tokens, **{name: getattr(arguments, name) for name in options}
    )
    text, is_interrupted = "", False
    try:
        for piece in generation:
            text += piece
            print(CONTROLS.sub("", piece) if sys.stdout.isatty() else piece, end="", flush=True)
    except KeyboardInterrupt:
        is_interrupted = True
    print(flush=True)
    reading = generation.prompt_tokens / generation.prompt_seconds if generation.prompt_tokens else 0
    print(
        f"[read {generation.prompt_tokens} tokens at {reading:.0f} tokens a second, "
        f"and wrote {len(generation.tokens)} at {generation.tokens_per_second:.1f} tokens a second"
        f"{'; the context is full' if generation.stop_reason == 'context' else ''}]",
        file=sys.stderr,
    )
    return text, is_interrupted


def _report(error: Exception) -> None:
    print(f"error: {CONTROLS.sub('', str(error))}", file=sys.stderr)


def _chat(
    model: ferrule.llm.LanguageModel, messages: list[dict[str, str]], arguments: argparse.Namespace
) -> int:
    model.encode([*messages, {"role": "user", "content": ""}])  # A model that cannot chat says so now.
    session, status = model.session(), 0
    while True:
        try:
            line = input("> " if sys.stdin.isatty() else "")
        except EOFError:
            return status
        if not line.strip():
            continue
        asked = [*messages, {"role": "user", "content": line}]
        try:
            messages = [*asked, {"role": "assistant", "content": _show(session, asked, arguments)[0]}]
        except ferrule.Error as error:
            _report(error)
            status = 1


def run(command: str, words: list[str]) -> int:
    arguments = _parser(command).parse_args(words)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        model = _open(arguments)
        if arguments.save:
            model.save(arguments.save)
        messages = [] if arguments.system is None else [{"role": "system", "content": arguments.system}]
        if command == "chat":
            return _chat(model, messages, arguments)
        text = sys.stdin.read() if arguments.prompt is None else arguments.prompt
        prompt = [*messages, {"role": "user", "content": text}] if arguments.chat or messages else text
        return INTERRUPTED if _show(model.session(), prompt, arguments)[1] else 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except (ferrule.Error, OSError, UnicodeError) as error:
        _report(error)
        return 1
