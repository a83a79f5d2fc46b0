"""Runs a model on each .npy file in a folder, with Ray Data, and writes the results as Parquet.

Usage: python examples/batch_inference.py MODEL FOLDER RESULTS [--address ADDRESS]

A file holds one example, without the batch axis. A row of the results has its path, and a column for each
output. On a cluster, both folders must be where every node can reach them.
"""

import argparse
import io
import platform
from typing import Any

import numpy as np
import ray

import ferrule

# Compiled once for all of these, the model runs at full speed on whichever a node has.
TARGETS = {"x86_64": ["x86-64-v2", "x86-64-v3", "x86-64-v4"], "aarch64": ["aarch64", "aarch64+dotprod"]}


class Predictor:
    """Each worker has one, and unpickles the model once."""

    def __init__(self, model: ray.ObjectRef) -> None:
        self.model: ferrule.Model = ray.get(model)

    def __call__(self, files: dict[str, Any]) -> dict[str, Any]:
        batch = np.stack([np.load(io.BytesIO(content)) for content in files["bytes"]])
        outputs = self.model.run({self.model.inputs[0].name: batch})
        return {"path": files["path"]} | {
            port.name: y for port, y in zip(self.model.outputs, outputs, strict=True)
        }


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a model on each .npy file in a folder.")
    parser.add_argument("model", help="a source model with one input, whose first size is open")
    parser.add_argument("folder")
    parser.add_argument("results", help="a folder for Parquet files")
    parser.add_argument("--address", help="of a Ray cluster; by default, Ray starts one here")
    parser.add_argument("--batch", type=int, default=16)
    options = parser.parse_args()

    # One thread for each worker, since Ray keeps every core busy with a batch of its own.
    model = ferrule.compile(options.model, TARGETS[platform.machine()], threads=1)
    ray.init(options.address)
    workers = max(1, int(ray.cluster_resources()["CPU"]) - 1)  # One core is left to read and write.
    files = ray.data.read_binary_files(options.folder, include_paths=True, file_extensions=["npy"])
    files.map_batches(
        Predictor,
        fn_constructor_args=[ray.put(model)],
        batch_size=options.batch,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
    ).write_parquet(options.results)


if __name__ == "__main__":
    main()
