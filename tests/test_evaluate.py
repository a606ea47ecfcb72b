"""The maths of the labs on frozen features."""

import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from cliplab import labs, zero_shot_confidence
from cliplab.data.datasets import Dataset
from cliplab.evaluate import retrieval
from cliplab.evaluate.adapt import adapted_logits, balance
from cliplab.evaluate.confidence import calibration_error, fit_temperature, reliability
from cliplab.evaluate.minimise import minimise
from cliplab.evaluate.predictions import Predictions, sampling_error
from cliplab.evaluate.probe import few_shot_probes, fit_probe

SEEDS = st.integers(0, 1000)


def test_confidence_examples():
    assert zero_shot_confidence([0.3, 0.2, 0.1], 0.01) == (0, 1.0)
    assert zero_shot_confidence([0.1, 0.5, 0.5], 1e-320) == (1, 0.5)
    assert zero_shot_confidence(np.array([1e308, -1e308]), 1) == (0, 1.0)


@given(st.lists(st.floats(-1, 1), min_size=1), st.floats(1e-3, 10))
def test_confidence_equals_scipy(sims, tau):
    index, probability = zero_shot_confidence(sims, tau)
    assert index == sims.index(max(sims))
    assert probability == pytest.approx(
        scipy.special.softmax(np.array(sims) / tau)[index], abs=6e-5
    )


@pytest.mark.parametrize(
    ("sims", "tau"),
    [([], 1), ([math.nan], 1), ([math.inf], 1), ([1], 0), ([1], -1), ([1], math.nan)],
)
def test_confidence_refuses(sims, tau):
    with pytest.raises(ValueError, match="must be"):
        zero_shot_confidence(sims, tau)


def test_temperature_and_calibration():
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 5)
    labels = logits.softmax(1).multinomial(1)[:, 0]
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.03)
    confidence, predicted = logits.softmax(1).max(1)
    correct = predicted == labels
    assert calibration_error(confidence, correct) < 0.015
    assert calibration_error(confidence - 0.15, correct) == pytest.approx(0.15, abs=0.01)
    ours = [(b.accuracy, b.confidence) for b in reliability(confidence, correct)]
    np.testing.assert_allclose(
        np.transpose(ours), calibration_curve(correct, confidence, n_bins=15), 1e-4
    )


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_sampling_error_equals_scipy(images, share):
    right = round(share * images)
    low, high = scipy.stats.binomtest(right, images).proportion_ci(method="wilson")
    assert sampling_error(100 * right / images, images) == pytest.approx(
        50 * (high - low), rel=1e-3
    )


@settings(max_examples=20)
@given(SEEDS)
def test_error_analysis_equals_scikit_learn(seed):
    torch.manual_seed(seed)
    labels, logits = torch.arange(70) % 7, torch.randn(70, 7)
    dataset = Dataset("", list("abcdefg"), [b""] * 70, labels.tolist(), [""] * 70)
    run = Predictions(dataset, logits, logits, logits.argmax(1))
    assert run.top1 == pytest.approx(100 * metrics.accuracy_score(labels, run.predicted))
    assert run.top5 == pytest.approx(100 * metrics.top_k_accuracy_score(labels, logits, k=5))
    matrix = metrics.confusion_matrix(labels, run.predicted)
    assert run.per_class() == dict(zip("abcdefg", 10.0 * matrix.diagonal(), strict=True))
    assert {(c.true, c.predicted): c.count for c in run.confusions()} == {
        ("abcdefg"[i], "abcdefg"[j]): n for (i, j), n in np.ndenumerate(matrix) if n and i != j
    }
    surest = run.confident_mistakes(1)
    assert run.confidence[surest] == run.confidence[~run.correct].max()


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


def clusters(counts, seed=0):
    """Unit features around one centre per class, and class features that are somewhat off."""
    torch.manual_seed(0)
    centres = torch.randn(len(counts), 32)
    names = F.normalize(centres + 1.5 * torch.randn_like(centres))
    torch.manual_seed(seed + 1)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    return F.normalize(centres[labels] + 1.2 * torch.randn(len(labels), 32)), labels, names


def accuracy(logits, labels):
    return (logits.argmax(1) == labels).float().mean()


def test_the_probes_optimum_equals_scikit_learns():
    x, y, _ = clusters([40] * 4)
    start = torch.zeros(160, 4)
    found = minimise(
        lambda v: labs.lab2.probe_loss(start, x, y, v[:128].view(4, 32), v[128:], 0.01),
        torch.zeros(132),
        1e-8,
    )
    theirs = LogisticRegression(C=1 / (2 * 0.01 * 160), tol=1e-8, max_iter=1000).fit(x, y)
    np.testing.assert_allclose(found[:128].view(4, 32), theirs.coef_, atol=5e-3)


def test_a_probe_beats_zero_shot():
    train, (x, y, names) = clusters([20] * 10), clusters([50] * 10, seed=1)
    assert accuracy(fit_probe(*train).logits(x), y) > accuracy(x @ names.T, y) + 0.1
    assert list(few_shot_probes(*train)) == [1, 2, 4, 8, 16]
    assert fit_probe(*clusters([1, 1])).weight.isfinite().all()


@given(SEEDS)
def test_balancing_evens_out_the_classes(seed):
    torch.manual_seed(seed)
    shares = balance(torch.randn(50, 5) + 3 * torch.randn(5), 1).softmax(1).mean(0)
    torch.testing.assert_close(shares, torch.full([5], 0.2), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("counts", "gain"),
    [([50] * 10, 0.05), ([100, 10] * 5, 0), ([100] * 2 + [0] * 8, 0), ([2] * 10, 0)],
)
def test_adapting_helps_or_does_no_harm(counts, gain):
    x, y, names = clusters(counts)
    logits = 15 * x @ names.T
    assert accuracy(adapted_logits(x, logits), y) >= accuracy(logits, y) + gain


def test_adapting_identical_images():
    assert adapted_logits(torch.ones(40, 8), torch.ones(40, 2)).isfinite().all()


def test_a_model_that_sees_the_classes_better_helps_adapting():
    x, y, names = clusters([50] * 10)
    logits = 15 * x @ names.T
    torch.manual_seed(0)
    looks = torch.eye(10)[y] + 0.2 * torch.randn(len(y), 10)
    helped, alone = adapted_logits(x, logits, looks), adapted_logits(x, logits)
    assert accuracy(helped, y) > accuracy(alone, y) + 0.02
