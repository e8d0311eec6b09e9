"""The FLOP rate: pipe activity x SMs x clock x what the pipe does in one cycle of one SM."""

import math
import re
from collections.abc import Mapping

# What each pipe is assumed to compute in. TF32 and FP8 can't be told from FP16 on the tensor pipe.
PRECISIONS = {
    "fp64_active": "FP64",
    "fp32_active": "FP32",
    "fp16_active": "FP16",
    "hmma_active": "FP16 tensor",
    "dfma_active": "FP64 tensor",
}
# By compute capability: the cards, FP32 cores in an SM, and FLOP per SM cycle of each pipe above,
# dense, with a fused multiply-add as two. Cards are named because the H20, H800, L40 and GeForce
# share these capabilities but have some pipes cut down.
_ARCHITECTURES = {
    (7, 0): ("V100S?", 64, (64, 128, 256, 1024, 0)),
    (7, 5): ("T4", 64, (4, 128, 256, 1024, 0)),
    (8, 0): ("A100|A800|A30", 64, (64, 128, 512, 2048, 128)),
    (8, 6): ("A10|A40", 128, (4, 256, 256, 1024, 0)),
    (8, 9): ("L4|L40S", 128, (4, 256, 256, 1024, 0)),
    (9, 0): ("H100|H200|GH200", 128, (128, 256, 512, 4096, 256)),
}
_UNEXPLAINED = 0.05  # of the tensor pipe's time: more may hide most of the arithmetic


def per_cycle(
    name: str, capability: tuple[int, int], cores: int = 0, sms: int = 0
) -> dict[str, int]:
    """FLOP per cycle of the whole GPU, by pipe. Empty for a card that we don't know."""
    if capability not in _ARCHITECTURES:
        return {}
    names, sm_cores, widths = _ARCHITECTURES[capability]
    sms = sms or cores // sm_cores
    if not sms or not re.search(rf"\b({names})\b", name):
        return {}
    return {pipe: sms * width for pipe, width in zip(PRECISIONS, widths, strict=True) if width}


def rate(widths: Mapping[str, int], values: Mapping[str, float]) -> float:
    """NaN where the readings don't settle it."""
    known = {name: value for name, value in values.items() if not math.isnan(value)}
    if not widths or not {"sm_clock", "tensor_active", "fp32_active"} <= known.keys():
        return math.nan
    kinds = ("hmma_active", "imma_active", "dfma_active")
    rest = max(0.0, known["tensor_active"] - sum(known.get(kind, 0.0) for kind in kinds))
    missing = [kind for kind in kinds if kind not in known]
    if missing == ["dfma_active"]:  # the A100 has no counter for it
        known["dfma_active"] = rest
    elif rest > _UNEXPLAINED:
        return math.nan
    return known["sm_clock"] * sum(width * known.get(pipe, 0.0) for pipe, width in widths.items())
