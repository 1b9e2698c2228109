"""Say what is in a picture, with a ResNet trained on ImageNet.

pip install huggingface_hub pillow
python examples/classify.py photo.jpg
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from hub import model_folder, read_config
from PIL import Image, ImageOps
from resnet import ResNet

import ingle
from ingle import nn

MODEL = "timm/resnet18.a1_in1k"
NAMED_CLASSES = "microsoft/resnet-50"
"""timm's files don't name ImageNet's classes, and this model's config.json does."""


def load_resnet(folder, device=None):
    settings = read_config(folder)
    with nn.init.skipped():
        model = ResNet(settings.get("architecture"), settings.get("num_classes"), device=device)
    model.load(folder)
    return model.eval()


def read_image(path):
    """The picture upright, in 8-bit RGB, with white behind what is transparent."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def prepare(image, recipe):
    """The middle of the picture, scaled and normalised as the model's `recipe` says."""
    side = recipe["input_size"][-1]
    seen = min(image.size) * recipe["crop_pct"]
    left, top = (image.width - seen) / 2, (image.height - seen) / 2
    method = Image.Resampling[recipe["interpolation"].upper()]
    pixels = np.asarray(image.resize((side, side), method, (left, top, left + seen, top + seen)))
    normalised = (pixels / 255 - recipe["mean"]) / recipe["std"]
    return normalised.transpose(2, 0, 1)[None].astype(np.float32)


def class_names(options, settings):
    count = settings["num_classes"]
    if options.labels:
        lines = options.labels.read_text(encoding="utf-8-sig").splitlines()
        names = [line.strip() for line in lines if line.strip()]
    elif "label_names" in settings:
        names = settings["label_names"]
    elif count == 1000 and not Path(options.model).expanduser().is_dir():
        named = read_config(model_folder(NAMED_CLASSES, ["config.json"]))["id2label"]
        names = [named[str(index)] for index in range(count)]
    else:
        names = [f"class {index}" for index in range(count)]
    if len(names) != count:
        raise ValueError(f"there are {len(names)} labels for {count} classes")
    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=Path)
    parser.add_argument("--model", default=MODEL, help="a timm ResNet: a hub name or a folder")
    parser.add_argument("--labels", type=Path, help="a file with a line for each class")
    parser.add_argument("--top", type=int, default=5, help="how many classes to show")
    options = parser.parse_args()
    if options.top < 1:
        parser.error("--top must be at least 1")
    try:
        image, folder = read_image(options.image), model_folder(options.model)
        model, settings = load_resnet(folder), read_config(folder)
        names = class_names(options, settings)
    except (OSError, ValueError, Image.DecompressionBombError, ingle.IngleError) as error:
        sys.exit(f"can't classify {options.image}: {error}")

    logits = model(ingle.asarray(prepare(image, settings["pretrained_cfg"])))
    probabilities = ingle.softmax(logits[0]).numpy()
    for index in np.argsort(-probabilities)[: options.top]:
        print(f"{probabilities[index]:6.1%}  {names[index]}")


if __name__ == "__main__":
    main()
