"""What a gallery answers."""

from dataclasses import dataclass
from typing import Any

from nearkin.data import Skipped
from nearkin.neighbors import Array


@dataclass(frozen=True)
class Candidate:
    identity: str
    distance: float


@dataclass(frozen=True)
class Identification:
    """True in a condition when somebody is named. Distance and threshold are the nearest candidate's."""

    identity: str | None
    distance: float | None
    threshold: float | None
    fpir: float | None
    """The chance that somebody is named for a stranger, at most. None where no evidence supports one."""
    candidates: list[Candidate]

    def __bool__(self) -> bool:
        return self.identity is not None


@dataclass(frozen=True)
class Neighbors:
    """The nearest templates, closest first. Each field is an array (probes, k)."""

    identities: Array
    distances: Array
    names: Array
    metadata: Array


@dataclass(frozen=True)
class Double:
    """Two identities so close that they may be one, enrolled under two names."""

    a: str
    b: str
    distance: float


@dataclass(frozen=True)
class Enrolment:
    identities: int
    added: int
    """New templates. An item that its identity already has adds none."""
    skipped: list[Skipped]
    doubles: list[Double]


@dataclass(frozen=True)
class Entry:
    """An enrolled identity. `names` and `metadata` have one entry for each template."""

    identity: str
    templates: int
    names: list[str | None]
    metadata: list[dict[str, Any]]
