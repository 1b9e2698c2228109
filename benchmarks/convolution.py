"""ResNet-50's kinds of layer, one at a time, beside PyTorch: where a slow network loses its time.

python benchmarks/convolution.py --device cpu
"""

import argparse
import statistics
import time

import numpy as np
import torch

import ingle

# The input's channels and side, the output's channels, the window, the stride, and the groups.
CONVOLUTIONS = [
    (3, 224, 64, 7, 2, 1),
    (64, 56, 64, 3, 1, 1),
    (64, 56, 256, 1, 1, 1),
    (128, 56, 128, 3, 2, 1),
    (128, 28, 128, 3, 1, 1),
    (512, 28, 128, 1, 1, 1),
    (512, 28, 1024, 1, 2, 1),
    (256, 14, 256, 3, 1, 1),
    (256, 14, 1024, 1, 1, 1),
    (1024, 14, 256, 1, 1, 1),
    (512, 7, 512, 3, 1, 1),
    (512, 7, 2048, 1, 1, 1),
    (2048, 7, 512, 1, 1, 1),
    (144, 56, 144, 3, 1, 144),
]


def layers(batch):
    """Each layer's name, its operands' shapes, and a function of a namespace and the operands."""
    for inputs, side, outputs, size, stride, groups in CONVOLUTIONS:

        def layer(xp, x, weight, stride=stride, padding=size // 2, groups=groups):
            return xp.relu(xp.conv2d(x, weight, None, stride, padding, 1, groups))

        name = f"{inputs}x{side}x{side} to {outputs}, {size}x{size}/{stride}, {groups} groups"
        yield name, [(batch, inputs, side, side), (outputs, inputs // groups, size, size)], layer
    yield "max_pool2d", [(batch, 64, 112, 112)], lambda xp, x: xp.max_pool2d(x, 3, 2, 1)


def compare(layer, shapes, device, repeats):
    """The median seconds of Ingle and of PyTorch, once their results agree."""
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    place = "cuda" if "cuda" in str(device) else "cpu"
    ours = [ingle.asarray(each, device=device) for each in arrays]
    theirs = [torch.tensor(x, device=place).to(memory_format=torch.channels_last) for x in arrays]
    contenders = [
        (lambda: layer(ingle, *ours), device.sync),
        (lambda: layer(torch.nn.functional, *theirs), getattr(torch, place).synchronize),
    ]
    found, expected = contenders[0][0]().numpy(), contenders[1][0]().cpu().numpy()
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())
    seconds = [[], []]
    for _ in range(repeats):
        for (run, wait), times in zip(contenders, seconds, strict=True):
            start = time.perf_counter()
            _held = run()
            wait()
            times.append(time.perf_counter() - start)
    return map(statistics.median, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=ingle.Device, default="cpu")
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=15)
    arguments = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    print(f"{'layer':42} {'Ingle ms':>9} {'PyTorch ms':>11} {'ratio':>6}")
    for name, shapes, layer in layers(arguments.batch):
        ours, theirs = compare(layer, shapes, arguments.device, arguments.repeats)
        print(f"{name:42} {ours * 1e3:9.2f} {theirs * 1e3:11.2f} {ours / theirs:6.2f}")


if __name__ == "__main__":
    main()
