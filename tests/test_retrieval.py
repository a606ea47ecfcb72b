"""Lab 3's maths against outside references, and the commands that run on it."""

import csv
import json
import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score

import cliplab
from cliplab import labs
from cliplab.data.multilabel import read_multilabel
from cliplab.errors import InputError
from cliplab.evaluate import retrieval, search

SEEDS = st.integers(0, 1000)


@given(SEEDS, st.integers(1, 20), st.integers(1, 25))
def test_top_k_equals_brute_force(seed, k, chunk):
    torch.manual_seed(seed)
    queries, items = torch.randn(3, 4).double(), torch.randn(20, 4).double()
    found = labs.lab3.best_matches(queries, items, k, chunk)
    torch.testing.assert_close(found, tuple((queries @ items.T).topk(k)))


@settings(max_examples=30)
@given(SEEDS, st.integers(1, 20))
def test_recall_equals_counting_ranks(seed, count):
    torch.manual_seed(seed)
    images, ids = torch.randn(count, 8), torch.arange(3 * count) % count
    captions = images[ids] + 1.5 * torch.randn(len(ids), 8)
    result = retrieval.measure_retrieval(images, captions, ids)
    scores = F.normalize(captions) @ F.normalize(images).T
    image_ranks = [(row > row[i]).sum() for row, i in zip(scores, ids, strict=True)]
    caption_ranks = [(row > row[ids == i].max()).sum() for i, row in enumerate(scores.T)]
    for k in (1, 5, 10):
        assert result.text_to_image[f"r{k}"] == pytest.approx(
            100 * np.mean(np.less(image_ranks, k))
        )
        assert result.image_to_text[f"r{k}"] == pytest.approx(
            100 * np.mean(np.less(caption_ranks, k))
        )


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=20))
def test_average_precision_equals_scikit_learns_also_with_ties(items):
    scores, relevant = map(torch.tensor, zip((2.0, True), *items, strict=True))
    found = labs.lab3.average_precision(scores, relevant)
    assert found == pytest.approx(average_precision_score(relevant, scores))


@given(SEEDS)
def test_codes_and_distances_equal_numpys_and_scipys(seed):
    torch.manual_seed(seed)
    features, mean = torch.randn(5, 24), torch.randn(24)
    codes, bits = labs.lab3.binary_codes(features, mean), (features > mean).numpy()
    assert np.array_equal(codes, np.packbits(bits, axis=1))
    distances = labs.lab3.hamming_distances(codes[:2], codes)
    np.testing.assert_allclose(distances, 24 * cdist(bits[:2], bits, "hamming"))


def test_a_hub_loses_its_lead_in_a_worked_case():
    items, bank = torch.eye(2), torch.tensor([[1.0, 0], [0.8, 0.6], [0.6, 0.8]])
    scores = labs.lab3.without_hubs(torch.tensor([[0.72, 0.69]]), items, bank, k=2, alpha=0.5)
    torch.testing.assert_close(scores, torch.tensor([[0.72 - 0.45, 0.69 - 0.35]]))


def test_reranking_every_item_is_exact_search():
    queries, items = torch.randn(3, 4), torch.randn(9, 4)
    found = labs.lab3.rerank(queries, items, torch.zeros(3, 9), 9)
    assert torch.equal(found, (queries @ items.T).argsort(descending=True))


def test_a_query_adds_and_subtracts_texts_and_photos(run, tiny_file, photos):
    flags = (f"--model={tiny_file}", f"--plus={photos[1]}", "--minus=a dog", "--json")
    matches = json.loads(run("search", photos[0].parent, "a cat", *flags).out)
    encoder = cliplab.Encoder(cliplab.load(tiny_file)[0])
    cat, dog = F.normalize(encoder.texts(["a cat", "a dog"]))
    images = F.normalize(encoder.images(photos))
    query = cat + search.PHOTO_WEIGHT * images[1] - search.MINUS_WEIGHT * dog
    expected = dict(zip(map(str, photos), F.cosine_similarity(images, query).tolist(), strict=True))
    assert {m["image"]: m["cosine"] for m in matches} == pytest.approx(expected, abs=1e-5)


def test_paths_are_bare_and_leave_no_sheet(run, tiny_file, photos, own_cache):
    flags = (f"--model={tiny_file}", f"--image_path={photos[2]}", "--top_k=1", "--paths")
    assert run("search", photos[0].parent, *flags).out == f"{photos[2]}{os.linesep}"
    assert not list(own_cache.glob("*.jpg"))


def test_each_form_of_labels_gives_the_same_classes(tables):
    rows = ['0.png;"Cat, potted_plant"', "1.png;cat|dog", "2.png;", "3.png;['dog']", "3.png;cat"]
    (tables / "tags.csv").write_text("\n".join(["File;Tags", *rows]))
    data = read_multilabel(str(tables / "tags.csv"))
    assert data.classes == ["Cat", "dog", "potted plant"]
    assert data.present().int().tolist() == [[1, 0, 1], [1, 1, 0], [0, 0, 0], [1, 1, 0]]


def test_a_table_of_one_label_is_refused(tables):
    (tables / "tags.csv").write_text("image,labels\n0.png,cat\n1.png,Cat")
    with pytest.raises(InputError, match="two different labels"):
        read_multilabel(str(tables / "tags.csv"))


def test_map_equals_scikit_learns_and_compare_shows_it(run, tables, tiny_file, monkeypatch):
    monkeypatch.chdir(tables)
    rows = [f"{i}.png,{['=a', 'b', '=a|c'][i % 3]}" for i in range(12)]
    (tables / "tags.csv").write_text("\n".join(["image,labels", *rows]))
    (tables / "4.png").write_text("damaged")
    flags = ("--dataset=tags.csv", f"--model={tiny_file}", "--json")
    figures = json.loads(run("eval", *flags, "--out=out").out)
    with (tables / "out/scores.csv").open(encoding="utf-8-sig") as file:
        header, *table = csv.reader(file)
    present = np.delete(read_multilabel("tags.csv").present(), 4, axis=0)
    theirs = average_precision_score(present, np.array([row[1:] for row in table], float))
    assert (figures["n"], header) == (11, ["image", "'=a", "b", "c"])
    assert figures["map"] == pytest.approx(100 * theirs)
    assert json.loads(run("compare", *flags, "--pairs=pairs.csv").out)[0]["map"] == figures["map"]
