import warnings

import onnx.backend.test

from ferrule import onnx_backend

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    RUNNER = onnx.backend.test.BackendTest(onnx_backend, __name__)
for k, v in RUNNER.test_cases.items():
    if "Real" in k:
        continue
    for n in list(vars(v)):
        if n.endswith("_cuda"):
            delattr(v, n)
    globals()[k] = v
del v
