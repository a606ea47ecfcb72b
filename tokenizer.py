"""Byte-pair encoding: text -> the token ids that CLIP was trained on.

A text is cleaned and split into words. Each word starts as its UTF-8 bytes, and
neighbours are merged by a fixed list of rules, the most common pair first. So a
frequent word ends as one token, a rare word as several, and none is unknown.

The list of merges is OpenAI's (MIT licence).
"""

import functools
import gzip
import html
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import regex
import torch
from torch import Tensor

MERGES_FILE = Path(__file__).with_name("bpe_simple_vocab_16e6.txt.gz")
START_OF_TEXT = 49406
END_OF_TEXT = 49407
END_OF_WORD = "</w>"

# A word is an English contraction, a run of letters, one digit, or a run of anything else.
WORD = regex.compile(r"'(?:s|t|re|ve|m|ll|d)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+", regex.IGNORECASE)

# The merges file spells each byte as one visible character. Bytes that are visible
# in Latin-1 stand for themselves, and the others borrow characters from 256 up.
VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
INVISIBLE = [byte for byte in range(256) if byte not in VISIBLE]
SYMBOL = {byte: chr(byte) for byte in VISIBLE}
SYMBOL |= {byte: chr(256 + i) for i, byte in enumerate(INVISIBLE)}


@functools.cache
def merge_ranks() -> dict[str, int]:
    """Each merge rule, such as "t h", with its priority. The lowest is applied first."""
    _version, *rules = gzip.decompress(MERGES_FILE.read_bytes()).decode().splitlines()
    return {rule: rank for rank, rule in enumerate(rules)}


@functools.cache
def vocabulary() -> dict[str, int]:
    """The id of each token: single bytes, bytes that end a word, then one per merge."""
    tokens = [*SYMBOL.values(), *(symbol + END_OF_WORD for symbol in SYMBOL.values())]
    tokens += [rule.replace(" ", "") for rule in merge_ranks()]
    return {token: i for i, token in enumerate(tokens)}


def clean(text: str) -> str:
    """The text in lower case, with broken Unicode and HTML escapes repaired."""
    if not (text.isascii() and text.isprintable()) or "&" in text:
        import ftfy  # slow to import, and plain text has nothing to repair

        text = html.unescape(html.unescape(ftfy.fix_text(text)))
    return " ".join(text.split()).lower()


@functools.lru_cache(maxsize=100_000)
def encode_word(word: str) -> tuple[int, ...]:
    """The ids of one word, after every merge that applies."""
    ranks = merge_ranks()
    parts = [SYMBOL[byte] for byte in word.encode()]
    parts[-1] += END_OF_WORD
    while rules := {f"{left} {right}" for left, right in pairwise(parts)} & ranks.keys():
        best = min(rules, key=ranks.__getitem__)
        merged = parts[:1]
        for part in parts[1:]:
            if f"{merged[-1]} {part}" == best:
                merged[-1] += part
            else:
                merged.append(part)
        parts = merged
    return tuple(vocabulary()[part] for part in parts)


def encode(text: str) -> list[int]:
    """The ids of a text, without start, end or padding."""
    return [token for word in WORD.findall(clean(text)) for token in encode_word(word)]


def decode(ids: Iterable[int]) -> str:
    """The text that the ids spell, with a space between words."""
    tokens = list(vocabulary())
    spelled = "".join(tokens[i] for i in ids if i < START_OF_TEXT)
    byte_of = {symbol: byte for byte, symbol in SYMBOL.items()}
    words = [bytes(byte_of[symbol] for symbol in word) for word in spelled.split(END_OF_WORD)]
    return b" ".join(words).decode(errors="replace").strip()


class TooLong(RuntimeError):
    """A text has more tokens than the model reads."""


def token_ids(text: str, context_length: int = 77, truncate: bool = False) -> list[int]:
    """The start token, the text's ids and the end token. `truncate` cuts a long text to fit."""
    ids, room = encode(text), context_length - 2
    if len(ids) > room and not truncate:
        shown = text if len(text) < 200 else f"{text[:200]}..."
        raise TooLong(f'"{shown}" has {len(ids)} tokens, and {room} fit.')
    return [START_OF_TEXT, *ids[:room], END_OF_TEXT]


def pad(texts: Sequence[Sequence[int]], context_length: int = 77) -> Tensor:
    """One row per list of ids, filled up with zeros. [texts, context_length]."""
    rows = np.zeros((len(texts), context_length), dtype=np.int64)
    for row, ids in zip(rows, texts, strict=True):
        row[: len(ids)] = ids
    return torch.from_numpy(rows)


def tokenize(
    texts: str | Sequence[str], context_length: int = 77, truncate: bool = False
) -> Tensor:
    """One row per text: start, its ids, end, then zeros. [texts, context_length]."""
    texts = [texts] if isinstance(texts, str) else texts
    return pad([token_ids(text, context_length, truncate) for text in texts], context_length)
