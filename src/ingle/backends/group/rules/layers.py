"""Rules for attention and convolution, which members have tuned kernels for."""

from __future__ import annotations

from ingle.backends.group.rules.plan import Rule

RULES: dict[str, Rule] = {}
