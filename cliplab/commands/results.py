"""Printing a classifier's results, the same way for every classifier."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from cliplab.console import printable
from cliplab.evaluate.confidence import calibration_error
from cliplab.evaluate.predictions import Predictions


def summary(run: Predictions) -> dict[str, Any]:
    """The figures for --json."""
    return {
        "n": len(run.dataset),
        "top1": run.top1,
        "top5": run.top5,
        "sampling_error": run.error,
        "calibration_error": calibration_error(run.confidence, run.correct),
        "per_class": run.per_class(),
        "confusions": [asdict(confusion) for confusion in run.confusions()[:20]],
    }


def print_accuracies(
    title: str, runs: Mapping[str, Predictions], remarks: Mapping[str, str] | None = None
) -> None:
    """A line for each classifier, and the commonest errors of the first."""
    first = next(iter(runs.values()))
    print(f"{printable(title)}, {len(first.dataset):,} images")
    width = max(len(printable(name)) for name in runs)
    for name, run in runs.items():
        figures = f"top-1 {run.top1:5.2f}% +/- {run.error:.1f}   top-5 {run.top5:5.2f}%"
        print(f"  {printable(name):{width}}   {figures}   {(remarks or {}).get(name, '')}".rstrip())
    print("The +/- is the 95% sampling error.")
    if confusions := first.confusions()[:5]:
        worst = [f"{name} {top1:.0f}%" for name, top1 in list(first.per_class().items())[:5]]
        confused = [f"{c.true} -> {c.predicted} ({c.count})" for c in confusions]
        print(printable(f"Worst classes: {', '.join(worst)}"))
        print(printable(f"Most confused: {', '.join(confused)}"))
