"""Stand-ins for PyTorch's layers that export to ONNX with 8-bit matrix products.

Plain rounding to 8 bits ruins CLIP, because a few channels and a few tokens are
far larger than the rest. So the channels are centred and evened out, as in
SmoothQuant (Xiao et al., 2023), and each token gets a scale of its own. That
also keeps an image's result independent of the rest of its batch.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cliplab.towers.copies import Network, with_layers

LOWEST_ACTIVATION = -0.2  # neither GELU nor QuickGELU goes below this


class Int8Linear(nn.Module):
    """A linear layer. It runs once in float32 to learn its inputs, and is then exported."""

    def __init__(self, weight: Tensor, bias: Tensor, after_activation: bool = False):
        super().__init__()
        self.weight = nn.Buffer(weight.detach())  # [outputs, inputs]
        self.bias = nn.Buffer(bias.detach())
        # Inputs with a known floor need no sign, which gains them a bit.
        self.unsigned = after_activation

    def forward(self, x: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            if not hasattr(self, "integers"):
                self.calibrate(x.flatten(0, -2))
            return F.linear(x, self.weight, self.bias)

        rows = (x.flatten(0, -2) + self.offset) * self.gain  # [tokens, inputs]
        step = rows.amax(dim=1) / 255 if self.unsigned else rows.abs().amax(dim=1) / 127
        step = step + 1e-12  # [tokens]
        zero = torch.tensor(0 if self.unsigned else 128, dtype=torch.uint8)
        rounded = torch.onnx.ops.symbolic(
            "QuantizeLinear",
            (rows, step, zero.expand(step.shape)),
            {"axis": 0},
            dtype=torch.uint8,
            shape=rows.shape,
        )
        product = torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (rounded, self.integers, torch.tensor(1.0), self.weight_step, zero),
            dtype=torch.float32,
            shape=(rows.shape[0], len(self.weight)),
            version=1,
        )
        return (product * step[:, None] + self.corrected_bias).unflatten(0, x.shape[:-1])

    def calibrate(self, x: Tensor) -> None:
        """Choose each channel's offset and gain, and round the weights. x is [tokens, inputs]."""
        mean = x.mean(dim=0)
        offset = torch.full_like(mean, -LOWEST_ACTIVATION) if self.unsigned else -mean
        # The fourth power notices a channel's peaks, but no single token decides it.
        size = (x + offset).square().square().mean(dim=0) ** 0.25
        gain = (self.weight.norm(dim=0).clamp(min=1e-5) / size.clamp(min=1e-5)).sqrt()
        integers, weight_step = round_weights(self.weight / gain)
        # The bias takes back the offset, and what rounding does to the mean input.
        mean_product = weight_step * (integers @ ((mean + offset) * gain))
        self.offset, self.gain = nn.Buffer(offset), nn.Buffer(gain)
        self.integers = nn.Buffer(integers.T.contiguous().to(torch.int8))
        self.weight_step = nn.Buffer(weight_step)
        self.corrected_bias = nn.Buffer(self.bias + self.weight @ mean - mean_product)


def round_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Whole numbers [outputs, inputs], and the size of one step for each output.

    AVX2 adds each two neighbouring products in 16 bits. That overflows unless the
    two weights add up to 128 at most, so the step is chosen to keep them there.
    """
    pairs = weight.unflatten(1, (-1, 2)).sum(dim=2)
    peak = torch.maximum(weight.abs().amax(dim=1), pairs.abs().amax(dim=1))
    step = peak.clamp(min=1e-12) / 127
    return (weight / step[:, None]).round(), step


class Int8Attention(nn.Module):
    """An nn.MultiheadAttention with 8-bit projections, for self-attention without a mask."""

    def __init__(self, attn: nn.MultiheadAttention):
        super().__init__()
        self.heads = attn.num_heads
        self.in_proj = Int8Linear(attn.in_proj_weight, attn.in_proj_bias)
        self.out_proj = Int8Linear(attn.out_proj.weight, attn.out_proj.bias)

    def project(self, x: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values, each [batch, heads, seq, head_width]."""
        return self.in_proj(x).unflatten(2, (3 * self.heads, -1)).permute(1, 2, 0, 3).chunk(3, 1)

    def forward(self, queries: Tensor, x: Tensor, _: Tensor, **options: object) -> tuple[Tensor]:
        query, key, value = self.project(x)
        if queries is not x:  # in a pruned block, only the class token has a query
            query = self.project(queries)[0]
        mixed = F.scaled_dot_product_attention(query, key, value)
        return (self.out_proj(mixed.permute(2, 0, 1, 3).flatten(2)),)


def with_int8_layers(tower: Network) -> Network:
    """A copy with 8-bit layers in every block. The patch convolution is too sensitive for that."""
    replacements: dict[nn.Module, nn.Module] = {}
    for name, layer in tower.named_modules():
        if isinstance(layer, nn.MultiheadAttention):
            replacements[layer] = Int8Attention(layer)
        elif type(layer) is nn.Linear and name.endswith((".c_fc", ".c_proj")):
            replacements[layer] = Int8Linear(layer.weight, layer.bias, name.endswith(".c_proj"))
    return with_layers(tower, replacements)
