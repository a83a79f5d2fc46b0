"""Times tree ensembles beside ONNX Runtime."""

from functools import partial

import lightgbm
import numpy as np
import onnxmltools
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import datasets, ensemble

import ferrule
import measure

FEATURES = 30


def forests() -> tuple[dict[str, bytes], np.ndarray]:
    """Each has 100 trees, and its library's defaults otherwise. The rows are not those it was trained on."""
    x, y = datasets.make_classification(20000, FEATURES, n_informative=15, n_classes=3, random_state=0)
    x, unseen = np.split(x.astype(np.float32), 2)
    y, ports = y[: len(x)], [("X", FloatTensorType([None, FEATURES]))]
    models = {
        "random_forest": to_onnx(
            ensemble.RandomForestClassifier(random_state=0, n_jobs=-1).fit(x, y), x, options={"zipmap": False}
        ),
        "xgboost": onnxmltools.convert_xgboost(xgboost.XGBClassifier().fit(x, y), initial_types=ports),
        "lightgbm": onnxmltools.convert_lightgbm(
            lightgbm.LGBMRegressor(verbose=-1).fit(x, y), initial_types=ports
        ),
    }
    return {name: model.SerializeToString() for name, model in models.items()}, unseen


def bench(threads: int, rounds: int) -> None:
    print("\n| Model | Rows | Ferrule, ms | ONNX Runtime, ms | Speed-up (95%) |\n" + "|---" * 5 + "|")
    sources, unseen = forests()
    for name, source in sources.items():
        model, peer = ferrule.compile(source, threads=threads), measure.open_peer(source, threads)
        for rows in (1, 100, 10000):
            ours, theirs = (
                partial(model.run, {"X": unseen[:rows]}),
                partial(peer.run, None, {"X": unseen[:rows]}),
            )
            if not (error := measure.relative_error(ours()[-1], theirs()[-1])) <= measure.TOLERANCE:
                raise RuntimeError(f"{name}: the results differ from ONNX Runtime's by {error:.1e}")
            speed = measure.compare(ours, theirs, rounds)
            print(
                f"| {name} | {rows} | {speed.ours * 1e3:.3f} | {speed.theirs * 1e3:.3f} | {speed} |",
                flush=True,
            )
