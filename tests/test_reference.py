"""Agreement with open_clip. benchmarks/agreement.py does the same for the larger models."""

import csv
import html

import open_clip
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import cliplab
from cliplab import tokenizer
from cliplab.data.preprocess import Preprocess

THEIR_TOKENIZER = open_clip.SimpleTokenizer()
THEIR_PREPROCESS = open_clip.image_transform(224, is_train=False)
WORDS = st.sampled_from(
    ["it's", "WE'LL", "naïve", "Ã©", "&amp;lt;", "12", "aaaaa", "🐈", "\t", "İ"]
)


@settings(max_examples=500)
@given(st.lists(st.text() | st.text().map(html.escape) | WORDS, max_size=6).map("".join))
def test_token_ids_of_generated_text(text):
    assert cliplab.tokenize(text, truncate=True).equal(THEIR_TOKENIZER(text))


def test_token_ids_of_all_flickr8k_captions(data):
    for table in (data / "flickr8k").glob("*.csv"):
        with table.open(encoding="utf-8") as file:
            captions = [row["caption"] for row in csv.DictReader(file)]
        assert cliplab.tokenize(captions, truncate=True).equal(THEIR_TOKENIZER(captions))


@given(st.lists(st.text("abcxyzéß猫", min_size=1)).map(" ".join))
def test_decode_undoes_encode(text):
    assert tokenizer.decode(tokenizer.encode(text)) == tokenizer.clean(text)


def test_long_text_is_refused_or_cut():
    assert cliplab.tokenize("cat " * 75)[0, -1] == tokenizer.END_OF_TEXT
    with pytest.raises(RuntimeError, match="76 tokens"):
        cliplab.tokenize("cat " * 76)
    assert cliplab.tokenize("cat " * 76, truncate=True).equal(cliplab.tokenize("cat " * 75))


@settings(max_examples=60)
@given(st.integers(50, 900), st.integers(50, 900), st.sampled_from(["RGB", "L"]))
def test_preprocessing(photos, width, height, mode):
    photo = Image.open(photos[1]).resize((width, height)).convert(mode)
    assert (Preprocess(224)(photo) - THEIR_PREPROCESS(photo)).abs().max() <= 1e-6


@torch.no_grad()
def test_vit_b_32(real, photos):
    theirs = open_clip.create_model("hf-hub:timm/vit_base_patch32_clip_224.openai").eval()
    images = torch.stack([THEIR_PREPROCESS(Image.open(photo)) for photo in photos])
    texts = ["a cat", "", "a rocket on its pad at dusk!", "word " * 75]
    tokens = THEIR_TOKENIZER(texts)
    encoder = cliplab.Encoder(real)
    expected = theirs.encode_image(images, normalize=True)
    assert (F.normalize(encoder.images(photos)) - expected).abs().max() < 1e-4
    expected = theirs.encode_text(tokens, normalize=True)
    assert (F.normalize(encoder.texts(texts)) - expected).abs().max() < 1e-4
    torch.testing.assert_close(
        real(images, tokens), theirs.get_logits(images, tokens), atol=1e-3, rtol=0
    )


@torch.no_grad()
def test_resnet_with_random_weights(tmp_path):
    vision = {"layers": (1, 2, 1, 1), "width": 8, "image_size": 64}
    text = {"width": 64, "heads": 1, "layers": 1}
    theirs = open_clip.CLIP(16, vision, text, quick_gelu=True).eval()
    for name, tensor in theirs.visual.state_dict().items():
        if ".bn" in name or "downsample.1" in name:
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
    torch.save(theirs.state_dict(), tmp_path / "resnet.pt")
    ours, preprocess = cliplab.load(tmp_path / "resnet.pt", activation="quick_gelu")
    images = torch.randn(3, 3, 64, 64)
    assert preprocess.size == 64
    torch.testing.assert_close(
        F.normalize(ours.encode_image(images)), theirs.encode_image(images, normalize=True)
    )
