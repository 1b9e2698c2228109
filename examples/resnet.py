"""ResNet (He et al., 2016), under the names of timm's and torchvision's weights."""

import ingle
from ingle import nn


def convolution(inputs, outputs, size, stride=1, **placement):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False, **placement)


def shortcut(inputs, outputs, stride, **placement):
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    projection = convolution(inputs, outputs, 1, stride, **placement)
    return nn.Sequential(projection, nn.BatchNorm2d(outputs, **placement))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs, width, stride, **placement):
        self.conv1 = convolution(inputs, width, 3, stride, **placement)
        self.bn1 = nn.BatchNorm2d(width, **placement)
        self.conv2 = convolution(width, width, 3, **placement)
        self.bn2 = nn.BatchNorm2d(width, **placement)
        self.downsample = shortcut(inputs, width, stride, **placement)

    def forward(self, x):
        y = ingle.relu(self.bn1(self.conv1(x)))
        return ingle.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs, width, stride, **placement):
        self.conv1 = convolution(inputs, width, 1, **placement)
        self.bn1 = nn.BatchNorm2d(width, **placement)
        self.conv2 = convolution(width, width, 3, stride, **placement)
        self.bn2 = nn.BatchNorm2d(width, **placement)
        self.conv3 = convolution(width, 4 * width, 1, **placement)
        self.bn3 = nn.BatchNorm2d(4 * width, **placement)
        self.downsample = shortcut(inputs, 4 * width, stride, **placement)

    def forward(self, x):
        y = ingle.relu(self.bn1(self.conv1(x)))
        y = ingle.relu(self.bn2(self.conv2(y)))
        return ingle.relu(self.bn3(self.conv3(y)) + self.downsample(x))


ARCHITECTURES = {
    "resnet18": (BasicBlock, (2, 2, 2, 2)),
    "resnet34": (BasicBlock, (3, 4, 6, 3)),
    "resnet50": (Bottleneck, (3, 4, 6, 3)),
    "resnet101": (Bottleneck, (3, 4, 23, 3)),
    "resnet152": (Bottleneck, (3, 8, 36, 3)),
}


class ResNet(nn.Module):
    def __init__(self, architecture="resnet18", classes=1000, dtype=None, device=None):
        if architecture not in ARCHITECTURES:
            raise ValueError(f"{architecture} isn't one of {', '.join(ARCHITECTURES)}")
        block, depths = ARCHITECTURES[architecture]
        placement, channels = {"dtype": dtype, "device": device}, 64
        self.conv1 = convolution(3, channels, 7, 2, **placement)
        self.bn1 = nn.BatchNorm2d(channels, **placement)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        for stage, depth in enumerate(depths):
            layer, width = nn.Sequential(), 64 * 2**stage
            for index in range(depth):
                layer.append(block(channels, width, 2 if stage and not index else 1, **placement))
                channels = width * block.expansion
            setattr(self, f"layer{stage + 1}", layer)
        self.fc = nn.Linear(channels, classes, **placement)

    def forward(self, images):
        """The logits for normalised images of shape (batch, 3, height, width)."""
        x = self.maxpool(ingle.relu(self.bn1(self.conv1(images))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))
