"""Names what a picture shows, with a compiled vision transformer.

Usage: python examples/classify_picture.py PICTURE
"""

import argparse

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageClassification

import ferrule

NAME = "google/vit-base-patch16-224"


def compile_classifier(network: torch.nn.Module) -> ferrule.Model:
    return ferrule.compile(
        network,
        example_inputs=torch.zeros(1, 3, 224, 224),
        shapes={"pixel_values": ("batch", 3, 224, 224)},
    )


def as_pixels(picture: Image.Image) -> np.ndarray:
    """Channels first, from -1 to 1, as the network was trained."""
    small = picture.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
    return np.asarray(small, np.float32).transpose(2, 0, 1) / 127.5 - 1


def main() -> None:
    parser = argparse.ArgumentParser(description="Names what a picture shows.")
    parser.add_argument("picture")
    try:
        pixels = as_pixels(Image.open(parser.parse_args().picture))
    except OSError as error:
        parser.error(str(error))
    network = AutoModelForImageClassification.from_pretrained(NAME)
    (logits,) = compile_classifier(network)(pixels[None])
    chances, labels = torch.from_numpy(logits).softmax(0).topk(5)
    for chance, label in zip(chances.tolist(), labels.tolist(), strict=True):
        print(f"{chance:6.1%}  {network.config.id2label[label]}")


if __name__ == "__main__":
    main()
