"""From matching tokens to passages that a person can read."""

import numpy as np

from nearkin.neighbors import Array
from nearkin.overlap.aligning import WINDOW, partners
from nearkin.overlap.corpus import Corpus
from nearkin.overlap.results import Excerpt, Passage
from nearkin.overlap.submissions import Submission

_FEWEST_TOKENS, _FEWEST_WORDS = 10, 5
_LEAST_OWN = 0.2
_CONTEXT = 160


def passages(corpus: Corpus, a: int, b: int) -> list[Passage]:
    """In the order of a. What is common or handed out is in none."""
    start, theirs = corpus.starts[a], partners(corpus, a, b)
    ours = np.flatnonzero((theirs >= 0) & (corpus.own[start : corpus.starts[a + 1]] >= _LEAST_OWN))
    theirs, sides = theirs[ours], (corpus.submissions[a], corpus.submissions[b])
    apart = (np.diff(ours) > WINDOW) | (np.abs(np.diff(theirs)) > 2 * WINDOW)
    for side, tokens in zip(sides, (ours, theirs), strict=True):
        apart |= np.diff(np.searchsorted(side.starts, tokens, "right")) != 0
    runs = zip(*(np.split(tokens, np.flatnonzero(apart) + 1) for tokens in (ours, theirs)), strict=True)
    return [
        Passage(_excerpt(sides[0], own), _excerpt(sides[1], np.unique(others)))
        for own, others in runs
        if len(own) and len(own) >= (_FEWEST_WORDS if corpus.prose[start + own[0]] else _FEWEST_TOKENS)
    ]


def _excerpt(submission: Submission, tokens: Array) -> Excerpt:
    number = int(np.searchsorted(submission.starts, tokens[0], "right")) - 1
    source = submission.sources[number]
    text, spans = source.document.text, source.tokens.spans[tokens - submission.starts[number]]
    first, last = int(spans[0, 0]), int(spans[-1, 1])
    start = max(text.rfind("\n", 0, first) + 1, first - _CONTEXT)
    end = min(text.find("\n", last) % (len(text) + 1), last + _CONTEXT)
    gaps = np.diff(tokens) > 1
    marks = np.column_stack([spans[np.append(True, gaps), 0], spans[np.append(gaps, True), 1]]) - start
    first_line = text.count("\n", 0, first) + 1
    last_line = first_line + text.count("\n", first, last - 1)
    return Excerpt(source.name, first_line, last_line, text[start:end], [*map(tuple, marks.tolist())])
