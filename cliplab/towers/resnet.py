"""The image tower of RN50.

It differs from the usual ResNet in three ways: a stem of three convolutions,
average pooling wherever that one strides, and attention as the final pooling.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    """A convolution without a bias: the batch norm that follows has one."""
    return nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)


class Bottleneck(nn.Module):
    """Narrow the channels, mix neighbours, widen fourfold, and add the input."""

    def __init__(self, inputs: int, width: int, stride: int):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, width, 1), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv(width, width, 3), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = conv(width, 4 * width, 1), nn.BatchNorm2d(4 * width)
        self.pool = nn.AvgPool2d(stride) if stride > 1 else nn.Identity()
        self.downsample: nn.Module = nn.Identity()
        if stride > 1 or inputs != 4 * width:
            self.downsample = nn.Sequential(conv(inputs, 4 * width, 1), nn.BatchNorm2d(4 * width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn1(self.conv1(x)).relu()
        y = self.bn2(self.conv2(y)).relu()
        y = self.bn3(self.conv3(self.pool(y)))
        return (y + self.downsample(self.pool(x))).relu()


class AttentionPool(nn.Module):
    """Attention pooling: the feature map's mean is the query, and its cells are the keys."""

    def __init__(self, cells: int, width: int, output_dim: int):
        super().__init__()
        self.heads = max(1, width // 64)
        self.positional_embedding = nn.Parameter(torch.zeros(1 + cells, width))
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.c_proj = nn.Linear(width, output_dim)

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(2).transpose(1, 2)  # [batch, cells, width]
        x = torch.cat([x.mean(dim=1, keepdim=True), x], dim=1) + self.positional_embedding
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)  # [batch, heads, seq, 64]
            for part in (self.q_proj(x[:, :1]), self.k_proj(x), self.v_proj(x))
        )
        return self.c_proj(F.scaled_dot_product_attention(query, key, value).flatten(1))


class ModifiedResNet(nn.Module):
    """One feature per image: [batch, 3, H, W] -> [batch, output_dim]."""

    def __init__(self, input_resolution: int, width: int, layers: Sequence[int], output_dim: int):
        super().__init__()
        self.input_resolution = input_resolution
        self.output_dim = output_dim
        self.conv1, self.bn1 = conv(3, width // 2, 3, stride=2), nn.BatchNorm2d(width // 2)
        self.conv2, self.bn2 = conv(width // 2, width // 2, 3), nn.BatchNorm2d(width // 2)
        self.conv3, self.bn3 = conv(width // 2, width, 3), nn.BatchNorm2d(width)
        self.layer1 = stage(width, width, layers[0], stride=1)
        self.layer2 = stage(4 * width, 2 * width, layers[1], stride=2)
        self.layer3 = stage(8 * width, 4 * width, layers[2], stride=2)
        self.layer4 = stage(16 * width, 8 * width, layers[3], stride=2)
        self.attnpool = AttentionPool((input_resolution // 32) ** 2, 32 * width, output_dim)

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn1(self.conv1(x)).relu()
        x = self.bn2(self.conv2(x)).relu()
        x = self.bn3(self.conv3(x)).relu()
        x = F.avg_pool2d(x, 2)
        return self.attnpool(self.layer4(self.layer3(self.layer2(self.layer1(x)))))


def stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    """Bottlenecks in a row. Only the first changes the size of the feature map."""
    rest = [Bottleneck(4 * width, width, stride=1) for _ in range(blocks - 1)]
    return nn.Sequential(Bottleneck(inputs, width, stride), *rest)
