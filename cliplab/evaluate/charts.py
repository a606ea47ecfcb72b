"""Charts, as Matplotlib figures: a notebook shows them, and a report embeds them."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from cliplab.evaluate.confidence import calibration_of
from cliplab.evaluate.fonts import add_fallback_fonts
from cliplab.evaluate.predictions import Predictions

MAX_CLASSES_SHOWN = 100  # a larger confusion matrix cannot be read


def new_chart(width: float = 5, height: float = 4) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def confusion_matrix(predictions: Predictions) -> Figure:
    """The percentage of each true class that got each answer, for the least accurate classes."""
    classes = predictions.dataset.classes
    worst = set(list(predictions.per_class())[:MAX_CLASSES_SHOWN])
    shown = [
        i for i, name in enumerate(classes) if name in worst or len(classes) <= MAX_CLASSES_SHOWN
    ]
    place = {label: i for i, label in enumerate(shown)}
    counts = np.zeros((len(shown), len(shown) + 1))  # the last column is for the classes not shown
    for true, answer in zip(
        predictions.dataset.labels, predictions.predicted.tolist(), strict=True
    ):
        if true in place:
            counts[place[true], place.get(answer, -1)] += 1
    shares = 100 * counts[:, :-1] / counts.sum(axis=1, keepdims=True).clip(min=1)

    side = 5.5 + len(shown) / 16
    figure, axes = new_chart(side + 1, side)
    # The square root lets small confusions show beside the diagonal.
    cells = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100), interpolation="none")
    figure.colorbar(cells, shrink=0.5, label="% of the true class")
    names = [classes[i] if len(classes[i]) <= 30 else f"{classes[i][:29]}…" for i in shown]
    style = {"fontsize": 10 if len(shown) <= 30 else 6.5, "parse_math": False}
    axes.set_xticks(range(len(shown)), names, rotation=90, **style)  # type: ignore[arg-type]
    axes.set_yticks(range(len(shown)), names, **style)  # type: ignore[arg-type]
    axes.set(xlabel="Predicted", ylabel="True")
    for (row, column), count in np.ndenumerate(counts[:, :-1]):
        if count and len(shown) <= 15:
            colour = "white" if shares[row, column] > 35 else "black"
            axes.text(column, row, f"{count:.0f}", ha="center", va="center", color=colour)
    add_fallback_fonts(figure, warn=False)  # in a report, the browser supplies the fonts
    return figure


def reliability_diagram(runs: Mapping[str, Predictions]) -> Figure:
    """Accuracy against confidence. Above the diagonal, the model is underconfident."""
    figure, axes = new_chart(5, 4.6)
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for name, run in runs.items():
        error, counts, confidence, accuracy = calibration_of(run)
        x, y = confidence[counts > 0], accuracy[counts > 0]
        sizes = 8 + 400 * counts[counts > 0] / len(run.dataset)
        axes.plot(x, y, linewidth=1)
        short = name if len(name) <= 32 else f"…{name[-31:]}"
        axes.scatter(x, y, sizes, label=f"{short}: error {error:.3f}".replace("$", r"\$"))
    axes.set(xlabel="Confidence", ylabel="Share that is right", xlim=(0, 1.02), ylim=(0, 1.02))
    axes.legend(loc="lower right")
    add_fallback_fonts(figure, warn=False)
    return figure


def few_shot_curve(top1: Mapping[int, float], zero_shot: float) -> Figure:
    """Accuracy against the number of training images per class."""
    figure, axes = new_chart()
    shots = list(top1)
    axes.plot(shots, list(top1.values()), marker="o", label="probe")
    axes.axhline(zero_shot, color="grey", linestyle=":", label="zero-shot")
    axes.set(xscale="log", xlabel="Training images per class", ylabel="Top-1 (%)")
    axes.set_xticks(shots, [str(count) for count in shots])
    axes.minorticks_off()
    axes.legend()
    return figure


def training_curves(history: Sequence[Mapping[str, float]]) -> Figure:
    """Loss and accuracy after each epoch. A growing gap between the lines is overfitting."""
    figure = Figure((8, 3.2), layout="constrained")
    epochs = range(1, len(history) + 1)
    for axes, name, unit in zip(
        figure.subplots(1, 2), ("loss", "accuracy"), ("", " (%)"), strict=True
    ):
        axes.plot(epochs, [row[name] for row in history], marker="o", label="training")
        axes.plot(
            epochs, [row[f"validation_{name}"] for row in history], marker="o", label="validation"
        )
        axes.set(xlabel="Epoch", ylabel=name.capitalize() + unit)
        axes.locator_params("x", integer=True, min_n_ticks=1)
        axes.legend()
    return figure
