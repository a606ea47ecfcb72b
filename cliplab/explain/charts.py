"""The charts of lab 5, as Matplotlib figures."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from cliplab.evaluate.charts import new_chart
from cliplab.evaluate.fonts import add_fallback_fonts
from cliplab.evaluate.gap import COSINE_NAMES, Gap

LABELLED_POINTS = 10


def gap_histograms(cosines: Mapping[str, np.ndarray], gap: Gap) -> Figure:
    figure, axes = new_chart(7, 3.6)
    span = min(-0.1, *(float(values.min()) for values in cosines.values())), 1
    for name, values in cosines.items():
        axes.stairs(
            *np.histogram(values, 110, span, density=True),
            fill=True,
            alpha=0.6,
            label=COSINE_NAMES[name],
        )
    axes.set(xlabel="Cosine", ylabel="Density", title=f"Modality gap {gap.gap:.3f}")
    axes.legend()
    return figure


def project_to_plane(features: Tensor, method: str, seed: int = 0) -> np.ndarray:
    """[points, embed_dim] -> [points, 2], by "pca" or "tsne"."""
    from sklearn.decomposition import PCA  # slow to import
    from sklearn.manifold import TSNE

    if method == "pca" or len(features) < 4:
        return PCA(2, random_state=seed).fit_transform(features.numpy())
    neighbours = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=neighbours, random_state=seed).fit_transform(features.numpy())


def embedding_map(
    images: Tensor,
    texts: Tensor,
    image_ids: Tensor,
    captions: Sequence[str],
    method: str,
    seed: int,
) -> Figure:
    """Images and captions in one plane, each caption joined to its image."""
    points = project_to_plane(F.normalize(torch.cat([images, texts])), method, seed)
    of_images, of_texts = points[: len(images)], points[len(images) :]
    figure, axes = new_chart(8, 6)
    lines = np.stack([of_images[image_ids.numpy()], of_texts], axis=1)
    axes.add_collection(LineCollection(list(lines), color="grey", alpha=0.15, linewidth=0.5))
    axes.scatter(of_images[:, 0], of_images[:, 1], s=14, label="images")
    axes.scatter(of_texts[:, 0], of_texts[:, 1], s=14, marker="^", label="captions")
    by_height = of_texts[:, 1].argsort()
    for i in by_height[np.unique(np.linspace(0, len(texts) - 1, LABELLED_POINTS).astype(int))]:
        text = captions[i] if len(captions[i]) <= 36 else f"{captions[i][:35]}…"
        side = "right" if of_texts[i, 0] > points[:, 0].mean() else "left"
        paper = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
        axes.annotate(text, of_texts[i], fontsize=7, ha=side, bbox=paper, parse_math=False)
    axes.set(xticks=[], yticks=[], title={"pca": "PCA", "tsne": "t-SNE"}[method])
    figure.legend(loc="outside lower center", ncols=2)
    add_fallback_fonts(figure, warn=False)
    return figure


def gate_curves(trace: Mapping[str, Sequence[float]]) -> Figure:
    """The result of `trace_gates`. The last gate comes after the last block's own."""
    figure = Figure((11, 3.4), layout="constrained")
    norms, cosines, gates = figure.subplots(1, 3)
    for name in ("class", "register", "largest_patch"):
        norms.plot(trace[f"{name}_norm"], marker="o", label=name.replace("_", " "))
    norms.set(title="Norm of the tokens", ylim=(0, None))
    norms.legend()
    cosines.plot(trace["cosine"], marker="o")
    cosines.set(title="Cosine of class token and mean register")
    shares, end = trace.get("gate", []), len(trace["cosine"]) + 1
    gates.plot(range(end - len(shares), end), shares, marker="o")
    gates.set(title="Share of the class token that is kept" if shares else "No gates")
    for axes in (norms, cosines, gates):
        axes.set(xlabel="After layer")
        axes.locator_params("x", integer=True)
    gates.set(xlabel=f"After layer ({end - 1} is ln_post)", ylim=(min([0.92, *shares]) - 0.02, 1))
    return figure
