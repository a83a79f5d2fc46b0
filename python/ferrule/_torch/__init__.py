"""The PyTorch importer. Every module here but `archive` imports PyTorch, so none is loaded until needed."""

from ferrule._errors import UnsupportedError

_VERSIONS = ("2.11", "2.12", "2.13", "2.14")


def require_known_version() -> None:
    """The importer leans on parts of PyTorch that change from one version to the next."""
    import torch

    if ".".join(torch.__version__.split(".")[:2]) not in _VERSIONS:
        raise UnsupportedError(
            f"Ferrule works with PyTorch {_VERSIONS[0]} to {_VERSIONS[-1]}, and this is {torch.__version__}; "
            "install one of those, or export the model to ONNX"
        )
