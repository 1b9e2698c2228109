import page

import ingle
from ingle import nn, optim

device = page.device.autodiff()
colours = ingle.asarray(page.target, device=device).reshape(-1, 3)
axis = ingle.linspace(-1, 1, len(page.target), device=device)
points = ingle.stack(ingle.meshgrid(axis, axis), axis=-1).reshape(-1, 2)

# From a point to its colour. Sine waves let a small network draw edges.
waves = points @ ingle.random.normal((2, 24), std=8, device=device)
features = ingle.concat([ingle.sin(waves), ingle.cos(waves)], axis=1)
model = nn.Sequential(
    nn.Linear(48, 64, device=device),
    nn.ReLU(),
    nn.Linear(64, 64, device=device),
    nn.ReLU(),
    nn.Linear(64, 3, device=device),
)
optimizer = optim.Adam(model.parameters(), lr=optim.schedules.cosine(0.01, 3000))


@ingle.jit
def train():
    batch = ingle.random.randint((512,), 0, len(points), device=device)
    loss = ((model(features[batch]) - colours[batch]) ** 2).mean()
    optimizer.step(loss.backward())
    return loss


for step in range(3001):
    loss = train()
    if step % 4 == 0:
        await page.plot(step, loss)
    if step % 20 == 0:
        await page.draw(model(features).reshape(page.target.shape))
