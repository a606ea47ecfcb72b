"""FairFace's validation set: faces, with the age, gender and race that its annotators perceived."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cliplab.data.hub import HubFile
from cliplab.data.named.source import Example, Source, parquet_rows

FILE = "validation-00000-of-00001-951dbd63c8724ee1.parquet"
# The file holds each word's position in these lists.
WORDS = {
    "age": "0-2, 3-9, 10-19, 20-29, 30-39, 40-49, 50-59, 60-69, more than 70",
    "gender": "Male, Female",
    "race": "East Asian, Indian, Black, White, Middle Eastern, Latino_Hispanic, Southeast Asian",
}


def read(files: Sequence[Path]) -> Iterator[Example]:
    for number, row in enumerate(parquet_rows(files)):
        cells = [words.split(", ")[row[column]] for column, words in WORDS.items()]
        yield Example(f"{number:05}.jpg", row["image"]["bytes"], [cells])


FAIRFACE = Source(
    "fairface",
    "FairFace is by Kärkkäinen and Joo (2021), under CC BY 4.0.",
    list(WORDS),
    {"faces": [HubFile("HuggingFaceM4/FairFace", f"0.25/{FILE}", f"fairface/{FILE}", "dataset")]},
    read,
)
