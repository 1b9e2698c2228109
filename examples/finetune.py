"""Fine-tunes a hub model as a text classifier, and then runs it with no PyTorch.

    pip install torch transformers
    python examples/finetune.py train classifier/ [--data examples.csv]

    pip install tokenizers  # All that the other machine needs, besides Ingle.
    python examples/finetune.py predict classifier/ "Return the cosine of an angle"

By default it learns which of some of Python's modules a line of documentation is from.
"""

import argparse
import csv
import importlib
import inspect
import json
import random
import sys
from pathlib import Path

from tokenizers import Tokenizer

import ingle
from ingle import optim

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = ("math", "os", "calendar", "socket", "statistics", "logging", "operator")
BATCH, LENGTH = 16, 32


def documentation():
    examples = {}
    for topic in TOPICS:
        members = [x for name, x in vars(importlib.import_module(topic)).items() if name[0] != "_"]
        for member in filter(inspect.isroutine, members):
            if text := inspect.getdoc(member):
                examples[" ".join(text.split()[:LENGTH])] = topic
    return sorted(examples.items())


def read_examples(path):
    """Rows of a text and its label, under a header that names the columns `text` and `label`."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if not {"text", "label"} <= set(rows.fieldnames or ()):
            raise ValueError(f"{path} needs the columns text and label")
        return [(row["text"], row["label"].strip()) for row in rows]


def encode(tokenizer, texts):
    encodings = tokenizer.encode_batch(list(texts))
    ids, masks = [x.ids for x in encodings], [x.attention_mask for x in encodings]
    return ingle.asarray(ids), ingle.asarray(masks)


def import_model(name, classes):
    """The only function that needs PyTorch."""
    import torch
    import transformers

    torch.manual_seed(0)
    source = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=classes, ignore_mismatched_sizes=True, dtype=torch.float32
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    example = torch.ones(BATCH, LENGTH, dtype=torch.long)
    batch = {0: torch.export.Dim.DYNAMIC}
    device = ingle.Device.default().autodiff()
    model = ingle.from_torch(
        source, (example, example), device=device, dynamic_shapes=(batch, batch)
    )
    fast = tokenizer.backend_tokenizer
    fast.enable_truncation(LENGTH)
    fast.enable_padding(length=LENGTH, pad_id=tokenizer.pad_token_id)
    return model, fast


def train(options):
    examples = read_examples(options.data) if options.data else documentation()
    labels = sorted({label for _, label in examples})
    if len(labels) < 2 or len(examples) < 2 * BATCH:
        raise ValueError(f"training needs two labels and {2 * BATCH} examples, at least")
    chance = random.Random(0)
    chance.shuffle(examples)
    held_out, examples = examples[: len(examples) // 5], examples[len(examples) // 5 :]
    model, tokenizer = import_model(options.model, len(labels))
    optimizer = optim.AdamW(model.parameters(), lr=options.lr)

    @ingle.jit
    def step(ids, mask, targets):
        loss = ingle.cross_entropy(model(ids, mask).logits, targets)
        optimizer.step(loss.backward())
        return loss

    model.train()
    for number in range(1, options.steps + 1):
        texts, names = zip(*chance.sample(examples, BATCH), strict=True)
        loss = step(*encode(tokenizer, texts), ingle.asarray([labels.index(x) for x in names]))
        if number % 10 == 0:
            print(f"step {number}: loss {loss.item():.3f}", flush=True)

    ingle.save_imported(options.folder / "model.safetensors", model.eval())
    tokenizer.save(str(options.folder / "tokenizer.json"))
    (options.folder / "labels.json").write_text(json.dumps(labels))
    guesses = classify(options.folder, [text for text, _ in held_out])
    right = sum(guess == label for (guess, _), (_, label) in zip(guesses, held_out, strict=True))
    print(f"right on {right} of {len(held_out)} held-out examples")


def classify(folder, texts):
    """Yield the likeliest label of each text, and its probability."""
    model = ingle.load_imported(folder / "model.safetensors")
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    labels = json.loads((folder / "labels.json").read_bytes())
    for start in range(0, len(texts), BATCH):
        logits = model(*encode(tokenizer, texts[start : start + BATCH])).logits
        for row in ingle.softmax(logits).numpy():
            yield labels[row.argmax()], row.max()


def predict(options):
    found = classify(options.folder, options.texts)
    for text, (label, probability) in zip(options.texts, found, strict=True):
        print(f"{probability:6.1%}  {label}: {text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(required=True)
    training = commands.add_parser("train", help="fine-tune a model, and save it in a folder")
    training.add_argument("folder", type=Path)
    training.add_argument("--model", default=MODEL, help="a text encoder: a hub name or a folder")
    training.add_argument("--data", type=Path, help="a CSV file with the columns text and label")
    training.add_argument("--steps", type=int, default=60)
    training.add_argument("--lr", type=float, default=2e-4)
    training.set_defaults(run=train)
    predicting = commands.add_parser("predict", help="classify texts with a saved model")
    predicting.add_argument("folder", type=Path)
    predicting.add_argument("texts", nargs="+")
    predicting.set_defaults(run=predict)
    options = parser.parse_args()
    try:
        options.run(options)
    except (OSError, ValueError, ingle.IngleError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
