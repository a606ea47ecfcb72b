"""The maths of lab 2."""

import json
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

from cliplab import labs, tokenize, zero_shot_confidence
from cliplab.data.checkpoints import weights_digest
from cliplab.data.datasets import Dataset
from cliplab.evaluate.adapt import adapted_logits, balance
from cliplab.evaluate.confidence import fit_temperature
from cliplab.evaluate.learned_prompt import PromptLearner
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


def planted(count=20_000):
    torch.manual_seed(0)
    logits = 2 * torch.randn(count, 5)
    return logits, logits.softmax(1).multinomial(1)[:, 0]


@pytest.mark.parametrize("temperature", [0.3, 3])
def test_a_planted_temperature_is_found(temperature):
    logits, labels = planted()
    assert fit_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.03)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = 10 * torch.eye(2).repeat(4, 1)
    temperature = fit_temperature(logits / 2, logits.argmax(1))
    assert (logits / 2 / temperature).softmax(1).max() == pytest.approx(8 / 9, abs=0.01)


def test_calibration_on_a_worked_case():
    """The lesson's example: (0.5, 0.75] has a gap of 0.15, and (0.75, 1] one of 0.45."""
    confidence = torch.tensor([0.6, 0.65, 0.7, 0.65, 0.9, 1.0])
    correct = torch.tensor([True, False, True, False, True, False])
    assert labs.lab2.calibration(confidence, correct, 4).error == pytest.approx(0.25)


def test_the_bins_equal_scikit_learns():
    logits, labels = planted()
    confidence, predicted = logits.softmax(1).max(1)
    _, counts, sure, right = labs.lab2.calibration(confidence, predicted == labels, 15)
    theirs = calibration_curve(predicted == labels, confidence, n_bins=15)
    np.testing.assert_allclose(np.array([right[counts > 0], sure[counts > 0]]), theirs, 1e-4)


def test_the_paired_bootstrap_equals_scipys():
    torch.manual_seed(0)
    first = torch.rand(1000) < 0.6
    second = first ^ (torch.rand(1000) < 0.1)
    theirs = scipy.stats.bootstrap(
        (first.numpy(), second.numpy()),
        lambda a, b, axis: 100 * (b.mean(axis) - a.mean(axis)),
        paired=True,
        method="percentile",
        rng=0,
    )
    ours = labs.lab2.paired_bootstrap(first, second, 9999)
    assert ours == pytest.approx(tuple(theirs.confidence_interval), abs=0.11)


def test_eval_prints_the_paired_gain(run, class_folder, tiny_file):
    flags = ("eval", f"--dataset={class_folder}", f"--model={tiny_file}", "--prompts={}")
    figures = json.loads(run(*flags, "--prompts=paper", "--json").out)
    gain, top1 = figures["gains"]["paper"], {k: v["top1"] for k, v in figures["prompts"].items()}
    assert gain["low"] <= gain["gain"] == top1["paper"] - top1["{}"] <= gain["high"]
    printed = run(*flags, "--prompts=paper").out
    assert "{gain:+.1f} [{low:+.1f}, {high:+.1f}]".format(**gain) in printed
    assert printed.count("% +/-") == 1


@torch.no_grad()
def test_a_prompt_starts_as_zero_shot_and_learns_with_frozen_towers(tiny):
    classes, before = ["cat", "maple tree"], weights_digest(tiny)
    images, labels = F.normalize(torch.randn(6, 24)), torch.arange(6) % 2
    learner = PromptLearner(tiny, classes)
    texts = F.normalize(tiny.encode_text(tokenize([f"a photo of a {x}." for x in classes])))
    expected = tiny.logit_scale.exp() * images @ texts.T
    torch.testing.assert_close(learner.logits(images, learner.start), expected)
    assert [row[0][0] for row in learner.nearest_words(learner.start)] == ["a", "photo", "of", "a"]
    _, losses = learner.learn(images, labels, steps=10, lr=0.01)
    assert losses[-1] < losses[0] and weights_digest(tiny) == before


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
    zeros = torch.zeros(160, 4), torch.zeros(4, 32), torch.zeros(4)
    weight, bias = labs.lab2.fit_probe(x, y, *zeros, 0.01)
    theirs = LogisticRegression(C=1 / (2 * 0.01 * 160), tol=1e-8, max_iter=1000).fit(x, y)
    np.testing.assert_allclose(weight, theirs.coef_, atol=5e-3)
    np.testing.assert_allclose(bias, theirs.intercept_, atol=5e-3)


def test_a_probe_beats_zero_shot():
    train, (x, y, names) = clusters([20] * 10), clusters([50] * 10, seed=1)
    assert accuracy(fit_probe(*train).logits(x), y) > accuracy(x @ names.T, y) + 0.1
    assert list(few_shot_probes(*train)) == [1, 2, 4, 8, 16]
    assert fit_probe(*clusters([1, 1])).weight.isfinite().all()


@given(SEEDS)
def test_balancing_evens_out_the_classes(seed):
    torch.manual_seed(seed)
    logits = torch.randn(50, 5) + 3 * torch.randn(5)
    torch.testing.assert_close(balance(logits, 1), logits + labs.lab2.sinkhorn_bias(logits, 30))
    shares = balance(logits, 1).softmax(1).mean(0)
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
