"""Drawing tokens from a language model that has `new_cache` and `next_logits`."""

from sampling import RECENT, Sampler

import ingle

GREEDY = Sampler()


class Decoder:
    """`batch` sequences of up to `slots` tokens each. Single-token steps replay one recording.

    The cache outlives a call, so a prompt is fed only from where it differs from the last. It goes
    in `chunk` tokens at a time, which bounds the memory that a long one takes.
    """

    def __init__(self, model, slots, sampler=GREEDY, batch=1, chunk=256):
        self.model, self.slots, self.sampler, self.chunk = model, slots, sampler, chunk
        self.cache = model.new_cache(slots, batch)
        self.cached = [[] for _ in range(batch)]
        self.fed = 0
        """How many new tokens have gone through the model."""
        self.step = ingle.jit(self.predict)

    def predict(self, tokens, positions, recent):
        return self.sampler(self.model.next_logits(tokens, self.cache, positions), recent)

    def generate(self, prompt, count):
        """Yield `count` tokens after one `prompt`. The last of them is drawn but not yet fed."""
        return (token for (token,) in self.generate_batch([prompt], count))

    def generate_batch(self, prompts, count, stops=()):
        """Yield up to `count` lists, with each row's next token or, once it has stopped, `None`."""
        rows, active = [list(prompt) for prompt in prompts], [True] * len(prompts)
        if len(rows) != len(self.cached) or not all(rows):
            raise ValueError(f"needs {len(self.cached)} prompts, each of at least one token")
        for row, cached in zip(rows, self.cached, strict=True):
            del cached[min(shared_length(row, cached), len(row) - 1) :]
        for _ in range(count):
            drawn = zip(self.feed(rows), active, strict=True)
            tokens = [token if is_on and token not in stops else None for token, is_on in drawn]
            if not any(active := [token is not None for token in tokens]):
                return
            for row, token in zip(rows, tokens, strict=True):
                row += [] if token is None else [token]
            yield tokens

    def feed(self, rows):
        """Bring the cache up to the end of each row, and draw the tokens that follow."""
        if (longest := max(map(len, rows))) > self.slots:
            raise ValueError(f"{longest} tokens don't fit a cache of {self.slots}")
        pairs = list(zip(rows, self.cached, strict=True))
        while (width := max(len(row) - len(cached) for row, cached in pairs)) > self.chunk:
            ends = [min(len(cached) + self.chunk, len(row)) for row, cached in pairs]
            tokens, positions = self.window(rows, ends, self.chunk)
            self.model.next_logits(tokens, self.cache, positions)
            self.model.device.sync()
            self.remember(rows, ends)
        ends, recent = [len(row) for row in rows], None
        if self.sampler.has_penalties:
            recent = self.tensor([([-1] * RECENT + row[-RECENT:])[-RECENT:] for row in rows])
        run = self.step if width == 1 else self.predict
        drawn = run(*self.window(rows, ends, width), recent).tolist()
        self.remember(rows, ends)
        return drawn

    def window(self, rows, ends, width):
        """The `width` tokens before each row's end, and their positions.

        A row with fewer new tokens than that repeats old ones, which rewrites their slots with what
        they hold. So there is no padding to mask, and each row's last token is in the last column.
        """
        positions = [[max(at, 0) for at in range(end - width, end)] for end in ends]
        tokens = [[row[at] for at in places] for row, places in zip(rows, positions, strict=True)]
        return self.tensor(tokens), self.tensor(positions[0] if len(rows) == 1 else positions)

    def remember(self, rows, ends):
        for row, cached, end in zip(rows, self.cached, ends, strict=True):
            self.fed += end - len(cached)
            cached += row[len(cached) : end]

    def tensor(self, numbers):
        return ingle.asarray(numbers, device=self.model.device)


def shared_length(first, second):
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
