"""Printing a classifier's results, the same way for every classifier."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from cliplab import labs
from cliplab.console import printable
from cliplab.evaluate.confidence import calibration_of, gain_interval
from cliplab.evaluate.predictions import Predictions


def summary(run: Predictions) -> dict[str, Any]:
    """The figures for --json."""
    figures = {
        "n": len(run.dataset),
        "top1": run.top1,
        "top5": run.top5,
        "sampling_error": run.error,
    }
    with labs.optional("Calibration", 2):
        figures["calibration_error"] = float(calibration_of(run).error)
    confusions = [asdict(confusion) for confusion in run.confusions()[:20]]
    return {**figures, "per_class": run.per_class(), "confusions": confusions}


def gains_over_first(runs: Mapping[str, Predictions]) -> dict[str, dict[str, float]]:
    """Each other classifier's gain in top-1, with its paired 95% interval."""
    (_, first), *others = runs.items()
    gains = {}
    with labs.optional("The interval of each gain", 2):
        for name, run in others:
            low, high = gain_interval(first, run)
            gains[name] = {"gain": run.top1 - first.top1, "low": low, "high": high}
    return gains


def print_accuracies(
    title: str,
    runs: Mapping[str, Predictions],
    remarks: Mapping[str, str] | None = None,
    gains: Mapping[str, Mapping[str, float]] | None = None,
) -> None:
    """A line for each classifier, and the commonest errors of the first."""
    first = next(iter(runs.values()))
    print(f"{printable(title)}, {len(first.dataset):,} images")
    width = max(len(printable(name)) for name in runs)
    for name, run in runs.items():
        spread = f"+/- {run.error:.1f}"
        if gains:
            gain = gains.get(name)
            spread = "{gain:+.1f} [{low:+.1f}, {high:+.1f}]".format(**gain) if gain else spread
            spread = f"{spread:20}"
        figures = f"top-1 {run.top1:5.2f}% {spread}   top-5 {run.top5:5.2f}%"
        print(f"  {printable(name):{width}}   {figures}   {(remarks or {}).get(name, '')}".rstrip())
    print("The +/- is the 95% sampling error.")
    if gains:
        print(
            "In brackets is the 95% interval of the gain over the first line, on the same images."
        )
    if confusions := first.confusions()[:5]:
        worst = [f"{name} {top1:.0f}%" for name, top1 in list(first.per_class().items())[:5]]
        confused = [f"{c.true} -> {c.predicted} ({c.count})" for c in confusions]
        print(printable(f"Worst classes: {', '.join(worst)}"))
        print(printable(f"Most confused: {', '.join(confused)}"))
