"""Views live in the client, so the server only sees values."""

import pytest

from tests.fuzz import views


@pytest.mark.parametrize("kind", ["eager", "jit", "gradient"])
def test_random_views_and_writes_agree_with_numpy(remote, kind):
    for seed in range(12):
        views.check(views.generate(seed, remote, kind), remote)
