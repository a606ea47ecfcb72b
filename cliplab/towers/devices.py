"""Choosing the device that a model runs on."""

import torch

from cliplab.errors import InputError


def check_device(name: str | int | torch.device) -> torch.device:
    """The device, if this machine has it. A number means that GPU, as in PyTorch."""
    text = f"cuda:{name}" if isinstance(name, int) else str(name).lower()
    if text in ("cpu", "cpu:0"):
        return torch.device("cpu")
    working = ["cpu"]
    if torch.cuda.is_available():
        working += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        working += ["mps", "mps:0"]
    if text not in working:
        raise InputError(f"The device {name} is not available. These work: {', '.join(working)}.")
    torch.backends.cudnn.allow_tf32 = False  # or CUDA's convolutions keep only 10 bits
    return torch.device(text)


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 in hardware. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    features = torch.cpu.get_capabilities()
    # oneDNN can be told to leave instructions unused. PyTorch reports that under a private name.
    is_allowed = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)()
    return bool(is_allowed and (features.get("avx512_bf16") or features.get("amx_bf16")))
