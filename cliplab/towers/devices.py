"""Choosing the device that a model runs on."""

import sys

import torch

from cliplab.errors import InputError

INSTALL_CUDA = "uv pip install -e . --reinstall --torch-backend=auto"


def check_device(name: str | int | torch.device) -> torch.device:
    """The device, if this machine has it. A number means that GPU, as in PyTorch."""
    text = f"cuda:{name}" if isinstance(name, int) else str(name).lower()
    if text in ("cpu", "cpu:0"):
        return torch.device("cpu")
    working = working_devices()
    if text not in working:
        message = f"The device {name} is not available. These work: {', '.join(working)}."
        if text.startswith("cuda") and torch.version.cuda is None and sys.platform != "darwin":
            message += (
                f" This PyTorch is built for CPUs only. For an NVIDIA GPU, run `{INSTALL_CUDA}`, "
                "and from then on write `uv run --no-sync` in place of `uv run`."
            )
        raise InputError(message)
    torch.backends.cudnn.allow_tf32 = False  # or CUDA's convolutions keep only 10 bits
    return torch.device(text)


def working_devices() -> list[str]:
    working = ["cpu"]
    if torch.cuda.is_available():
        working += ["cuda", *(f"cuda:{i}" for i in range(torch.cuda.device_count()))]
    if torch.backends.mps.is_available():
        working += ["mps", "mps:0"]
    return working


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
