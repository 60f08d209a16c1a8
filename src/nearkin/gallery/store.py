"""What a gallery needs from a database."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol


class Template(NamedTuple):
    identity: str
    name: str | None
    source: bytes | None
    """The absolute path of the item's file, in the file system's own bytes; then a zero byte and its region, if any."""
    metadata: str
    """A JSON object."""
    vector: bytes
    """Little-endian float32."""
    digest: bytes
    """Of the prepared item. An identity holds each digest once."""


class Revision(NamedTuple):
    model: int
    """Rises when the model's files or the strangers change."""
    templates: int
    """Rises by one for each template that is added, changed or removed."""


class Store(Protocol):
    """Templates, and named values beside them. Every other method is called inside a transaction."""

    def transaction(self, *, write: bool = False) -> AbstractContextManager[None]:
        """One consistent view. Its writes are all on disk when it ends, or none are."""

    def revision(self) -> Revision: ...

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes | None) -> None:
        """None erases the value."""

    def model_changed(self) -> None: ...

    def add(self, templates: Iterable[Template]) -> int:
        """How many were new. A template that is there already takes the new metadata, if there is any."""

    def templates(self, identity: str | None = None) -> list[Template]:
        """Those of one identity, or all: by identity, then oldest first."""

    def count(self) -> int:
        """Of templates."""

    def newest(self, count: int) -> list[Template]:
        """The templates that were added last: by identity, then oldest first."""

    def remove(self, identities: Sequence[str]) -> int:
        """Erase these identities. Gives the number of their templates."""

    def close(self) -> None: ...
