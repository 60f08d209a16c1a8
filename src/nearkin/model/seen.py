"""Hashes, by which a model knows its training data again without holding any of it."""

import hashlib
from collections.abc import Iterable

import numpy as np

from nearkin.kinds import Kind
from nearkin.neighbors import Array


def digests(rows: Iterable[Array]) -> Array:
    """64 bits for each prepared item: enough to know it again under another name, too few to show it."""
    return _hashes(row.tobytes() for row in rows)


def name_digests(identities: Iterable[str]) -> Array:
    return _hashes(identity.encode() for identity in identities)


def marks(kind: Kind, item_digests: Array, labels: Array) -> Array:
    """What counts as the same training item. Where items repeat by chance, the identity must match too."""
    return item_digests ^ name_digests(labels) if kind.repeats_by_chance else item_digests


def _hashes(contents: Iterable[bytes]) -> Array:
    return np.frombuffer(b"".join([hashlib.sha256(content).digest() for content in contents]), "<u8")[::4].copy()
