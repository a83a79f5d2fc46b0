"""ONNX Runtime's exception classes, and which of Ferrule's errors become which."""

# ruff: noqa: N818

import ferrule


class Fail(Exception): ...


class InvalidArgument(Exception): ...


class InvalidGraph(Exception): ...


class InvalidProtobuf(Exception): ...


class NoSuchFile(Exception): ...


class NotImplemented(Exception): ...


class RuntimeException(Exception): ...


# Programs name these in order to catch them. Nothing raises them.
class EPFail(Exception): ...


class EngineError(Exception): ...


class ModelLoaded(Exception): ...


class NoModel(Exception): ...


class NotFound(Exception): ...


def translated(error: ferrule.Error, for_wrong_values: type[Exception]) -> Exception:
    kinds = [
        (ferrule.FileError, NoSuchFile),
        (ferrule.FormatError, InvalidProtobuf),
        (ferrule.UnsupportedError, NotImplemented),
        (ferrule.OutOfMemoryError, RuntimeException),
        (ferrule.InternalError, Fail),
    ]
    return next((theirs for ours, theirs in kinds if isinstance(error, ours)), for_wrong_values)(str(error))
