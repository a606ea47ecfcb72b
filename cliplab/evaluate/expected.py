"""Accuracies to expect, so that a student can tell sampling error from a bug."""

from cliplab.data.hub import model_name

# Top-1 on the whole test set, by model, data set and prompts.
MEASURED = {
    ("ViT-B/32", "cifar100", "paper"): 65.08,
    ("ViT-B/32", "cifar100", "a photo of a {}."): 64.48,
    ("ViT-B/32", "cifar100", "superclass"): 63.34,
    ("ViT-B/32", "cifar100", "{}"): 60.45,
    ("ViT-B/32", "cifar100", "a photo of {}"): 58.44,
    ("ViT-B/32", "cifar10", "paper"): 89.83,
}
# From open_clip's published results and from the CLIP paper, which differ by a point or more.
PUBLISHED = {
    ("RN50", "cifar10"): (71.6, 75.6),
    ("RN50", "cifar100"): (40.3, 41.6),
    ("ViT-B/16", "cifar10"): (90.8, 91.6),
    ("ViT-B/16", "cifar100"): (67.0, 68.7),
    ("ViT-L/14", "cifar10"): (95.6, 96.2),
    ("ViT-L/14", "cifar100"): (75.8, 77.9),
    ("google/siglip-base-patch16-224", "cifar100"): (72.2, 72.2),  # from open_clip alone
}


def expected_top1(model: str, dataset: str, prompts: str) -> tuple[float, float] | None:
    """The lowest and the highest known figure, or None if none is known."""
    name = model_name(model) or model
    if (figure := MEASURED.get((name, dataset, prompts))) is not None:
        return figure, figure
    return PUBLISHED.get((name, dataset)) if prompts == "paper" else None
