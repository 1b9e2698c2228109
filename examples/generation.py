"""Drawing tokens from a language model that has `new_cache` and `next_logits`."""

import ingle


class Decoder:
    """One sequence of up to `slots` tokens. Single-token steps replay one recording."""

    def __init__(self, model, slots, temperature=0.0):
        self.model, self.slots, self.temperature = model, slots, temperature
        self.cache = model.new_cache(slots)
        self.length = 0
        self.step = ingle.jit(self.predict)

    def predict(self, tokens, positions):
        logits = self.model.next_logits(tokens, self.cache, positions)
        if self.temperature == 0:
            return logits.argmax(-1)
        return ingle.random.categorical(logits / self.temperature)

    def feed(self, tokens):
        """Add some tokens to the sequence, and draw the one that follows them."""
        end, device = self.length + len(tokens), self.model.device
        if end > self.slots:
            raise ValueError(f"{end} tokens don't fit a cache of {self.slots}")
        positions = ingle.asarray(list(range(self.length, end)), device=device)
        run = self.step if len(tokens) == 1 else self.predict
        token = run(ingle.asarray([tokens], device=device), positions).item()
        self.length = end
        return token

    def generate(self, prompt, count):
        """Yield `count` tokens after `prompt`. The last of them is drawn but not yet fed."""
        tokens = list(prompt)
        for _ in range(count):
            tokens = [self.feed(tokens)]
            yield tokens[0]
