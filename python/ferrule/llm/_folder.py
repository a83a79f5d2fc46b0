"""The files of a model in Hugging Face's layout, in a folder or on the hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ferrule._errors import FileError, FormatError
from ferrule.llm._extras import need
from ferrule.llm._settings import Settings

LARGEST_TEXT = 256 << 20


def is_hub_name(source: str) -> bool:
    is_file_name = source.endswith((".gguf", ".frl", ".safetensors"))
    return (
        not is_file_name
        and not os.path.exists(source)
        and bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source))
    )


class Folder:
    """A file on the hub is downloaded when it is first asked for."""

    def __init__(self, source: str) -> None:
        self.source, self._is_on_hub = source, is_hub_name(source)

    def about(self, name: str) -> str:
        return repr(f"{self.source.rstrip('/')}/{name}")

    def find(self, name: str) -> Path | None:
        if not self._is_on_hub:
            path = Path(self.source, name)
            return path if path.is_file() else None
        hub, errors = need("huggingface_hub"), need("huggingface_hub.errors")
        try:
            return Path(hub.hf_hub_download(self.source, name))
        except errors.EntryNotFoundError as error:
            if name != "config.json":
                return None
            raise FileError(
                f"{self.source!r} is no file or folder, and the hub gave no {name}: {error}"
            ) from error
        except (OSError, ValueError) as error:
            raise FileError(
                f"{self.source!r} is no file or folder, and the hub refused it: {error}"
            ) from error

    def text(self, name: str) -> str | None:
        if (path := self.find(name)) is None:
            return None
        try:
            if path.stat().st_size > LARGEST_TEXT:
                raise FormatError(f"{self.about(name)} is larger than {LARGEST_TEXT >> 20} MiB")
            return path.read_text("utf-8-sig")
        except UnicodeError as error:
            raise FormatError(f"{self.about(name)} is not UTF-8 text") from error
        except OSError as error:
            raise FileError(f"cannot read {self.about(name)}: {error.strerror}") from error

    def settings(self, name: str) -> Settings:
        """Those of a JSON file. There are none if it is absent."""
        text = self.text(name)
        try:
            values: Any = {} if text is None else json.loads(text)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"{self.about(name)} is cut off or is not JSON: {error}") from error
        return Settings(values, self.about(name))
