"""The error analysis of any classifier, as one HTML file and a table of predictions."""

import base64
import io
import warnings
from collections.abc import Mapping
from pathlib import Path

import jinja2
import matplotlib
from matplotlib.figure import Figure

from cliplab import labs
from cliplab.data.images import ImageSource
from cliplab.data.tables import write_table
from cliplab.evaluate import charts
from cliplab.evaluate.confidence import calibration_of
from cliplab.evaluate.predictions import Cost, Predictions
from cliplab.evaluate.sheet import thumbnail
from cliplab.files import atomic

TEMPLATE = Path(__file__).with_suffix(".html")


def write_report(
    folder: Path,
    title: str,
    runs: Mapping[str, Predictions],
    figures: Mapping[str, Figure] | None = None,
    costs: Mapping[str, Cost] | None = None,
) -> Path:
    """report.html and predictions.csv. The runs are named classifiers on the same images."""
    first = next(iter(runs.values()))
    dataset = first.dataset
    header = ["image", "true"]
    columns: list[list[object]] = [[*dataset.names], [dataset.classes[i] for i in dataset.labels]]
    for name, run in runs.items():
        suffix = "" if run is first else f" ({name})"
        header += [f"predicted{suffix}", f"confidence{suffix}"]
        columns.append([dataset.classes[i] for i in run.predicted.tolist()])
        columns.append([round(p, 4) for p in run.confidence.tolist()])
    write_table(folder / "predictions.csv", header, zip(*columns, strict=True))

    errors: dict[str, float] = {}
    with labs.optional("Calibration", 2):
        errors = {name: calibration_of(run).error for name, run in runs.items()}
        figures = {"Reliability": charts.reliability_diagram(runs), **(figures or {})}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    page = environment.from_string(TEMPLATE.read_text(encoding="utf-8")).render(
        title=title,
        dataset=dataset,
        runs=runs,
        costs=costs,
        figures=figures or {},
        confusion_matrix=charts.confusion_matrix,
        calibration_errors=errors,
        figure_address=figure_address,
        image_address=image_address,
    )
    with atomic(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8", errors="replace")
    return folder / "report.html"


def figure_address(figure: Figure) -> str:
    """The figure as a data URL. Its text is left to the browser, which has fonts for any script."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figure.savefig(file, format="svg")
    return f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"


def image_address(image: ImageSource) -> str:
    """A small copy of the image as a data URL."""
    file = io.BytesIO()
    thumbnail(image, 128).save(file, "JPEG", quality=90)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
