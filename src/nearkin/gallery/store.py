"""What a gallery needs from a database."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

Row = tuple[int, int, str, bytes]
"""A template's id, mark, identity and vector."""


class Template(NamedTuple):
    """A stored template never changes: it is erased, and another takes its place."""

    identity: str
    digest: bytes
    """Of the prepared item. An identity holds each digest once."""
    vector: bytes
    """Little-endian float32."""
    metadata: str = "{}"
    """A JSON object."""
    expires: float | None = None
    """In seconds since 1970."""
    name: str | None = None
    source: bytes | None = None
    """The absolute path of the item's file, in the file system's own bytes; then a zero byte and its region, if any."""
    content: bytes | None = None
    """A hash of that file and region, by which `sync` knows it without decoding it."""
    thumbnail: bytes | None = None
    id: int = 0
    """Given by the store. Each is higher than all before it."""

    @property
    def key(self) -> tuple[str, bytes]:
        return self.identity, self.digest


class Listed(NamedTuple):
    identity: str
    name: str | None
    metadata: str
    expires: float | None


class Revision(NamedTuple):
    model: int
    """Rises when the model's files or the strangers change."""
    templates: int
    """Rises by one for each template that is added or erased."""
    size: int
    """How many templates there are."""
    last: int
    """The highest id so far."""
    checksum: int
    """The sum of the templates' marks. A mark is a random number above zero, so only a true copy has this sum."""


class Store(Protocol):
    """Templates, and named values beside them. Methods are called inside a transaction, unless they say otherwise."""

    def transaction(self, *, write: bool = False) -> AbstractContextManager[None]:
        """One consistent view. Its writes are all on disk when it ends, or none are."""

    def version(self) -> int:
        """A number that changes with every write, by anybody. It is cheap, and needs no transaction."""

    def revision(self) -> Revision: ...

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, value: bytes | None) -> None:
        """None erases the value."""

    def model_changed(self) -> None: ...

    def add(self, templates: Sequence[Template]) -> None: ...

    def erase(self, ids: Sequence[int]) -> None: ...

    def templates(
        self, identities: Collection[str] | None = None, digests: Collection[bytes] | None = None
    ) -> list[Template]:
        """Of these identities or of all, oldest first, without the expired. `digests` narrows that further."""

    def listing(self, identities: Collection[str] | None = None) -> list[Listed]:
        """As `templates`, but light, and in the order of the identities."""

    def identities(self, after: str, limit: int | None) -> list[str]:
        """In order, without those that have only expired templates."""

    def details(self, ids: Sequence[int], column: str) -> dict[int, Any]:
        """One field of the templates that have these ids."""

    def vectors(self, after: int, last: int, limit: int) -> list[Row]:
        """The first templates after an id, up to the id `last`."""

    def values(self, key: str, after: int) -> list[tuple[int, Any]]:
        """Id and value for each template after an id that has this key in its metadata."""

    def checksum(self, after: int) -> int:
        """The sum of the marks after an id."""

    def erased(self, revision: int) -> list[int]:
        """Ids that were erased since `Revision.templates` was this. Old ones may be missing, as the checksum shows."""

    def expired(self) -> list[int]: ...

    def next_expiry(self) -> float:
        """When one more template will be expired. It may be infinite."""

    def compact(self) -> None:
        """Take back the room of erased templates, if that is due. It makes its own transaction."""

    def copy(self, folder: Path) -> None:
        """Write one consistent state to a new gallery folder. It makes its own transaction."""

    def close(self) -> None: ...
