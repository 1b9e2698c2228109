"""Train a small GPT on the characters of a text, then print a sample of its writing.

python examples/train_text.py [--text FILE] [--steps N] [--seed N]
"""

import argparse
import re
import time
from pathlib import Path

from generation import Decoder
from gpt import GPT, Config
from rich.progress import Progress, TextColumn
from sampling import Sampler

import ingle
from ingle import optim

BATCH, CONTEXT = 16, 64
PEAK_RATE = 4e-3


def python_manual():
    """The prose of Python's built-in help, without its tables and rules."""
    from pydoc_data.topics import topics

    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    prose = (each for each in paragraphs if not re.search(r"[-=*+~]{4}|>>>|::=", each))
    return "\n".join(" ".join(each.split()) for each in prose if each.strip())


def new_model(vocabulary, device):
    return GPT(Config(vocabulary, CONTEXT, layers=3, heads=4, width=128), device)


def train(model, tokens, steps):
    """Yield the loss of each step."""
    device, parameters = model.device, model.parameters()
    data = ingle.asarray(tokens, device=device)
    window = ingle.arange(CONTEXT + 1, device=device)
    rate = optim.schedules.cosine(PEAK_RATE, steps, end=PEAK_RATE / 10)
    groups = [
        {"params": [each for each in parameters if each.ndim == 2], "weight_decay": 0.1},
        {"params": [each for each in parameters if each.ndim < 2], "weight_decay": 0.0},
    ]
    optimizer = optim.AdamW(groups, optim.schedules.warmup(rate, 50), betas=(0.9, 0.99))

    @ingle.jit
    def step():
        starts = ingle.random.randint((BATCH, 1), 0, len(tokens) - CONTEXT, device=device)
        batch = data[starts + window]
        loss = ingle.cross_entropy(model(batch[:, :-1]), batch[:, 1:])
        grads = loss.backward()
        optim.clip_grad_norm(parameters, grads, 1.0)
        optimizer.step(grads)
        return loss.detach()

    for _ in range(steps):
        yield step().item()


def sample(model, prompt, count):
    """`prompt`, then `count` drawn tokens. A full context starts again from its last half."""
    decoder, tokens = Decoder(model, CONTEXT, Sampler(temperature=0.7)), list(prompt)
    while (left := len(prompt) + count - len(tokens)) > 0:
        tokens += decoder.generate(tokens[-CONTEXT // 2 :], min(left, CONTEXT // 2))
    return tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, help="a UTF-8 file; by default, Python's own help")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sample", type=int, default=400, help="characters to write at the end")
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8-sig") if options.text else python_manual()
        device = ingle.Device.default().autodiff()
        device.seed(options.seed)
    except (OSError, UnicodeError, ingle.IngleError) as error:
        parser.error(str(error))
    if options.steps < 1 or len(text) <= CONTEXT:
        parser.error(f"needs at least one step, and a text of more than {CONTEXT} characters")

    alphabet = sorted(set(text))
    numbers = {character: number for number, character in enumerate(alphabet)}
    tokens = [numbers[character] for character in text]
    model = new_model(len(alphabet), device)
    size = sum(each.size for each in model.parameters())
    print(f"Training {size:,} parameters on {len(text):,} characters, on {device}")

    start, losses = time.perf_counter(), []
    columns = *Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.3f}")
    with Progress(*columns) as progress:
        task = progress.add_task("Training", total=options.steps, loss=float("nan"))
        for loss in train(model, tokens, options.steps):
            losses.append(loss)
            progress.update(task, advance=1, loss=loss)
    print(f"Loss {losses[0]:.3f} -> {losses[-1]:.3f} in {time.perf_counter() - start:.0f} s\n")

    written = sample(model.eval().freeze(), tokens[: CONTEXT // 2], options.sample)
    print("".join(alphabet[number] for number in written))


if __name__ == "__main__":
    main()
