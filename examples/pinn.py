"""A physics-informed network for u'' = -pi**2 sin(pi x), with u(0) = u(1) = 0.

python examples/pinn.py

The loss holds the network's second derivative, and the answer is sin(pi x). `INGLE_DEVICE` picks
the device.
"""

import math

import ingle
from ingle import nn, optim

device = ingle.Device.default().autodiff()
device.seed(0)
network = nn.Sequential(nn.Linear(1, 32, device=device), nn.Tanh(), nn.Linear(32, 1, device=device))
optimizer = optim.Adam(network.parameters(), lr=0.02)


def u(x):
    """The factor makes the boundary conditions hold exactly."""
    return x * (1 - x) * network(4 * x[None] - 2)[0]


def residual(x):
    return ingle.grad(ingle.grad(u))(x) + math.pi**2 * ingle.sin(math.pi * x)


@ingle.jit
def step(points):
    loss = (ingle.vmap(residual)(points) ** 2).mean()
    optimizer.step(loss.backward())
    return loss


points = ingle.linspace(0, 1, 33, device=device)
for _ in range(400):
    loss = step(points)

between = ingle.linspace(0, 1, 101, device=device)
error = abs(ingle.vmap(u)(between) - ingle.sin(math.pi * between)).max().item()
print(f"loss {loss.item():.1e}; the greatest error is {error:.1e}")
assert error < 5e-3
