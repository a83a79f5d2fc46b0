"""The samples from which a model is quantised."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping

from ferrule import _core
from ferrule._arguments import type_name
from ferrule._errors import Error, InvalidTypeError
from ferrule._model import Model


def set_calibration(
    options: _core.Options, samples: object, make_model: Callable[[_core.Executor], Model]
) -> None:
    """The compiler learns the samples by seeing the model run on them."""
    if not isinstance(samples, Iterable) or isinstance(samples, Mapping | str | bytes | os.PathLike):
        raise InvalidTypeError(
            f"calibration must be an iterable of samples, such as a list of dicts, not a {type_name(samples)}"
        )

    def calibrate(executor: _core.Executor) -> None:
        model = make_model(executor)
        for number, sample in enumerate(samples):
            try:
                if isinstance(sample, Mapping):
                    model.run(sample)
                else:
                    model(*sample) if isinstance(sample, tuple | list) else model(sample)
            except Error as error:
                error.args = (f"calibration sample {number}: {error}",)
                raise

    options.set_calibration(calibrate, lambda report: print(report, end="", file=sys.stderr))
