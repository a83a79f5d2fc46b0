"""Real pictures and sentences, from packages that are installed anyway."""

import importlib.metadata
import re
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from zoo import MINILM, Feeds

# Of scikit-image's sample data. No picture that is calibrated on is tested on.
CALIBRATION_PICTURES = ["astronaut.png", "coffee.png", "rocket.jpg", "camera.png", "ihc.png", "grass.png"]
UNSEEN_PICTURES = ["chelsea.png", "motorcycle_left.png", "coins.png", "hubble_deep_field.jpg"]


def _open(name: str) -> Image.Image:
    path = importlib.metadata.distribution("scikit-image").locate_file(f"skimage/data/{name}")
    return Image.open(str(path)).convert("RGB")


def _planes(image: Image.Image) -> np.ndarray:
    return np.asarray(image, np.float32).transpose(2, 0, 1)[None] / 255


def pictures(count: int, is_unseen: bool, *, mean: list[float], deviation: list[float]) -> list[Feeds]:
    """Random squares of 224 pixels, as classifiers are trained on."""
    rng, samples = np.random.default_rng(is_unseen), []
    images = [*map(_open, UNSEEN_PICTURES if is_unseen else CALIBRATION_PICTURES)]
    for i in range(count):
        image = images[i * len(images) // count]
        side = min(image.size) * rng.uniform(0.5, 1)
        left, top = (rng.uniform(0, size - side) for size in image.size)
        x = _planes(image.resize((224, 224), box=(left, top, left + side, top + side)))
        x = (x - np.reshape(mean, (3, 1, 1))) / np.reshape(deviation, (3, 1, 1))
        samples.append({"pixel_values": np.ascontiguousarray(x, np.float32)})
    return samples


def _paragraphs(count: int, is_unseen: bool) -> list[str]:
    """Of Python's reference manual."""
    texts = {" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n")}
    prose = sorted(text for text in texts if len(text) > 200 and re.fullmatch(r"[A-Z][ -~]*", text))
    return prose[is_unseen::2][:: len(prose) // 2 // count][:count]


def sentences(count: int, is_unseen: bool) -> list[Feeds]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(128)
    rows = [np.array([text.ids]) for text in tokenizer.encode_batch(_paragraphs(count, is_unseen))]
    return [{"input_ids": x, "attention_mask": np.ones_like(x), "token_type_ids": 0 * x} for x in rows]


def lines_of_text(count: int, is_unseen: bool) -> list[Feeds]:
    """Printed over parts of the pictures, six to a batch, as a text detector would cut them out."""
    rng, lines = np.random.default_rng(is_unseen), []
    images = [*map(_open, UNSEEN_PICTURES if is_unseen else CALIBRATION_PICTURES)]
    for text in _paragraphs(count, is_unseen):
        for _ in range(6):
            left, top, start = (int(rng.integers(most)) for most in (60, 250, 150))
            line = images[rng.integers(len(images))].crop((left, top, left + 320, top + 48))
            line = Image.blend(line, Image.new("RGB", line.size, "white"), rng.uniform(0.7, 1))
            font = ImageFont.load_default(rng.uniform(22, 34))
            ImageDraw.Draw(line).text((4, 4), text[start : start + 18], "black", font)
            lines.append(_planes(line.filter(ImageFilter.GaussianBlur(rng.uniform(0, 0.8)))) * 2 - 1)
    return [{"x": np.concatenate(lines[i : i + 6])} for i in range(0, len(lines), 6)]
