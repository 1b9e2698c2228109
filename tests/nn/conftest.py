import os
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))

WANTED = os.environ.get("INGLE_TEST_DEVICES", "flex,cpu,cuda").split(",")


@pytest.fixture(params=WANTED)
def example_device(request, open_device):
    """For whole programs, which are slow: flex, cpu and cuda, unless other devices are named."""
    return open_device(request.param)


@pytest.fixture
def run_example():
    """A function that runs an example as a user would, on the device that INGLE_DEVICE names."""

    def run(name, device, *arguments, stdin="", status=0):
        done = subprocess.run(
            [sys.executable, EXAMPLES / name, *map(str, arguments)],
            env={**os.environ, "INGLE_DEVICE": str(device), "PYTHONUTF8": "1"},
            input=stdin,
            capture_output=True,
            encoding="utf-8",
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stderr if status else done.stdout

    return run


@pytest.fixture(scope="session")
def byte_tokenizer():
    """A tokenizer with a token for each byte, then two special ones."""
    tokenizers = pytest.importorskip("tokenizers")
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({each: number for number, each in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    return tokenizer
