"""Sentences, questions and documents."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from tokenizers import Tokenizer

from nearkin.data import take
from nearkin.data.labelled_tables import text_rows
from nearkin.data.table import Rows, as_text, is_frame
from nearkin.data.table_files import SUFFIXES, read_rows
from nearkin.encoder import Encoder
from nearkin.errors import ItemError, NearkinError
from nearkin.files import open_text
from nearkin.kinds.base import Kind
from nearkin.neighbors import Array, slices

_LONGEST = 5_000_000
_TEXTS_AT_ONCE = 64
_TOKENS_A_RUN = 384
_BUCKETS = 2048


@dataclass
class Text(Kind):
    """A row is a text's tokens. A long text is cut into equal windows, and its vector is the mean of theirs."""

    name: ClassVar[str] = "text"
    chunk: ClassVar[int] = 2048
    files: ClassVar[dict[str, str]] = {"tokenizer": "tokenizer.json"}
    baseline: ClassVar[str] = "Shared words"

    tokenizer: bytes = field(repr=False)
    max_tokens: int = 256
    """In one window, with the tokens that open and close it."""
    prefix: str = ""
    lowercase: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.max_tokens, int) or self.max_tokens < 8:
            raise ValueError(f"max_tokens must be a whole number, 8 or more, not {self.max_tokens!r}")

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    def collect(self, items: Any) -> Any:
        if isinstance(items, Rows) or is_frame(items):
            return text_rows(Rows.of(items))
        items = list(items) if isinstance(items, Iterable) and not isinstance(items, str | bytes) else [items]
        if len(items) == 1 and isinstance(items[0], Path) and items[0].suffix.lower() in set(SUFFIXES) - {".txt"}:
            return text_rows(read_rows(items[0]))
        return items

    def convert(self, items: Any) -> tuple[Array, dict[int, str]]:
        if isinstance(items, Rows):
            items = [as_text(cell) for cell in items.columns[items.text or ""].tolist()]
        rows, problems = np.empty(len(items), object), {}
        for some in slices(len(items), _TEXTS_AT_ONCE):
            texts = {}
            for position, item in enumerate(items[some], some.start):
                try:
                    texts[position] = self._clean(item)
                except ItemError as error:
                    problems[position] = str(error)
            encodings = self._tokenizer.encode_batch_fast([*texts.values()], add_special_tokens=False)
            for position, encoding in zip(texts, encodings, strict=True):
                rows[position] = np.array(encoding.ids, np.int32)
                if not len(encoding):
                    problems[position] = "it holds no words."
                elif self._unknown in encoding.ids and self._is_mostly_unknown(texts[position], encoding.ids):
                    problems[position] = "this model does not know most of its characters. Use a multilingual base."
        return np.delete(rows, list(problems)), problems

    def windows(self, tokens: Array) -> list[Array]:
        room = self.max_tokens - sum(map(len, self._frame))
        return [tokens] if len(tokens) <= room else np.array_split(tokens, -(-len(tokens) // room))

    def framed(self, window: Array) -> Array:
        """With the tokens that the encoder expects before and after."""
        return np.concatenate([self._frame[0], window, self._frame[1]])

    def encode(self, rows: Array, encoder: Encoder) -> Array:
        each = [self.windows(row) for row in rows]
        windows = [self.framed(window) for own in each for window in own]
        # Only windows of one length share a run: padding would cost time, and could change a vector.
        lengths = np.array([len(window) for window in windows])
        batches = []
        for length in np.unique(lengths)[::-1]:
            alike = np.flatnonzero(lengths == length)
            size = max(1, _TOKENS_A_RUN // length) if encoder.takes_batches else 1
            batches += [alike[some] for some in slices(len(alike), size)]
        outputs = np.concatenate(encoder.map(lambda batch: np.array(take(windows, batch)), batches))
        counts = np.array([len(own) for own in each])
        sums = np.add.reduceat(outputs[np.argsort(np.concatenate(batches))], np.cumsum(counts) - counts)
        return sums / counts[:, None].astype(np.float32)

    def inputs(self, items: Any) -> Array:
        raise NearkinError("Texts differ in length, so they make no one array. Train on your own tokenizer's output.")

    def example_inputs(self) -> Array:
        tokens = np.array(self._tokenizer.encode("Where is the key to the garden door?", add_special_tokens=False).ids)
        return np.array([self.framed(self.windows(each)[0]) for each in (tokens, tokens[::-1])], np.int64)

    def plain(self, rows: Array) -> Array:
        return np.array([np.bincount(row % _BUCKETS, minlength=_BUCKETS) > 0 for row in rows], np.float32)

    def _clean(self, item: Any) -> str:
        text = text_of(item)
        if len(text) > _LONGEST:
            raise ItemError(f"it is longer than {_LONGEST:,} characters. Cut it into parts.")
        text = unicodedata.normalize("NFC", text.encode(errors="replace").decode()).replace("\r\n", "\n").strip()
        if not text:
            raise ItemError("it is empty.")
        return (self.prefix + text).lower() if self.lowercase else self.prefix + text

    def _is_mostly_unknown(self, text: str, ids: list[int]) -> bool:
        """Such texts all get the same few tokens, and so would all match one another."""
        known = self._tokenizer.decode([each for each in ids if each != self._unknown])
        return 2 * sum(map(str.isalnum, known)) <= sum(map(str.isalnum, text))

    @cached_property
    def _unknown(self) -> int | None:
        """The token of a character that no vocabulary has. Tokenizers of bytes have no such token."""
        ids = self._tokenizer.encode("\U00013000", add_special_tokens=False).ids
        return ids[-1] if ids and self._tokenizer.decode(ids) != "\U00013000" else None

    @cached_property
    def _tokenizer(self) -> Any:
        try:
            tokenizer = Tokenizer.from_buffer(self.tokenizer)
        except (TypeError, ValueError) as error:
            raise NearkinError(f"The tokenizer is no tokenizer.json of the tokenizers library: {error}") from error
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
        return tokenizer

    @cached_property
    def _frame(self) -> tuple[Array, Array]:
        encoding = self._tokenizer.encode("a")
        ids, own = np.array(encoding.ids, np.int32), np.flatnonzero(np.array(encoding.special_tokens_mask) == 0)
        return ids[: own[0]], ids[own[-1] + 1 :]


def text_of(item: Any) -> str:
    """A `str` is the text itself, and a `Path` is a file."""
    if isinstance(item, str):
        return item
    if not isinstance(item, os.PathLike):
        raise ItemError(f"a text is a str, or a Path to a text file, not a {type(item).__name__}.")
    try:
        with open_text(Path(item)) as file:
            return file.read(_LONGEST + 1)
    except OSError as error:
        raise ItemError(f"{error.strerror}. Check the path; on the command line, --text takes text itself.") from error
    except UnicodeError as error:
        raise ItemError(f"{error}") from error
