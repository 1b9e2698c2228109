"""Choosing the next token from its logits, on their device."""

import math
from dataclasses import dataclass

import ingle

RECENT = 64
"""How many of the latest tokens the penalties count."""


@dataclass(frozen=True)
class Sampler:
    """The controls apply in the order of transformers: penalties, temperature, then the filters."""

    temperature: float = 0.0
    """0 takes the likeliest token."""
    top_k: int = 0
    """Keep this many of the likeliest tokens; 0 keeps all."""
    top_p: float = 1.0
    """Keep the fewest likeliest tokens whose probabilities add up to this."""
    min_p: float = 0.0
    """Keep the tokens that are at least this fraction as likely as the likeliest."""
    repetition_penalty: float = 1.0
    """Divides a recent token's logit, or multiplies it if it is negative."""
    presence_penalty: float = 0.0
    """Is taken from a recent token's logit once."""
    frequency_penalty: float = 0.0
    """Is taken from a recent token's logit for each time that it came."""

    def __post_init__(self):
        rules = {
            "temperature must be 0 or more": self.temperature >= 0,
            "top-k must be 0 or more": self.top_k >= 0,
            "top-p must be above 0, and at most 1": 0 < self.top_p <= 1,
            "min-p must be from 0 to 1": 0 <= self.min_p <= 1,
            "repetition-penalty must be above 0": self.repetition_penalty > 0,
            "the sampling controls must be finite": all(map(math.isfinite, vars(self).values())),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError("; ".join(broken))

    @property
    def has_penalties(self):
        return self.repetition_penalty != 1 or self.presence_penalty or self.frequency_penalty

    def __call__(self, logits, recent=None):
        """A token for each row of `logits`. `recent` has its latest tokens, padded with -1."""
        logits = logits.astype(ingle.float32)
        if self.has_penalties:
            logits = self.penalized(logits, recent)
        if self.temperature == 0:
            return logits.argmax(-1)
        return ingle.random.categorical(self.filtered(logits))

    def penalized(self, logits, recent):
        marks = (recent >= 0).astype(logits.dtype)
        counts = ingle.scatter(ingle.zeros_like(logits), recent, marks, mode="add")
        factor = self.repetition_penalty
        lowered = ingle.where(logits > 0, logits / factor, logits * factor) - self.presence_penalty
        return ingle.where(counts > 0, lowered - counts * self.frequency_penalty, logits)

    def filtered(self, logits):
        """At the temperature, with -inf for the tokens that are ruled out. Ties are all kept."""
        logits = (logits - logits.max(-1, keepdims=True)) / self.temperature
        if 0 < self.top_k < logits.shape[-1]:
            logits = at_least(logits, ingle.topk(logits, self.top_k).values[:, -1:])
        if self.top_p < 1:
            logits = at_least(logits, nucleus_floor(logits, self.top_p))
        return at_least(logits, math.log(self.min_p)) if self.min_p else logits


def at_least(logits, floor):
    return ingle.where(logits >= floor, logits, -math.inf)


def nucleus_floor(logits, mass):
    """The greatest floor that leaves `mass` of the probability, for logits whose peak is 0.

    Bisecting to float32's precision takes 26 sums, and is far quicker than sorting a vocabulary.
    """
    weights = ingle.exp(logits)
    wanted = mass * weights.sum(-1, keepdims=True)
    floor = ingle.full_like(wanted, -32)
    for power in range(4, -22, -1):
        raised = floor + 2.0**power
        left = ingle.where(logits >= raised, weights, 0).sum(-1, keepdims=True)
        floor = ingle.where(left >= wanted, raised, floor)
    return floor
