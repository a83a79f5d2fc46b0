"""Fetching files."""

from ferrule.tvm import _namespaces
from ferrule.tvm._download import download, download_testdata

__all__ = ["download", "download_testdata"]

_namespaces.refuse_other_names(__name__)
