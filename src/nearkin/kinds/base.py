"""What every kind provides."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from nearkin.data import Skipped, describe, take
from nearkin.errors import ItemError, NearkinError
from nearkin.neighbors import Array, slices

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    """One row for each item that could be used. `kept` has their positions among the items given."""

    rows: Array
    kept: Array
    skipped: list[Skipped]

    @classmethod
    def join(cls, parts: list["Prepared"]) -> "Prepared":
        return cls(
            np.concatenate([part.rows for part in parts]),
            np.concatenate([part.kept for part in parts]),
            [each for part in parts for each in part.skipped],
        )

    def all_or_error(self) -> Array:
        if self.skipped:
            raise ItemError(f"{self.skipped[0].name}: {self.skipped[0].reason}")
        return self.rows

    def most_or_error(self) -> "Prepared":
        """List what was skipped. When that is most of the items, the data is wrong as a whole."""
        if len(self.skipped) > len(self.kept):
            raise NearkinError(
                f"{len(self.skipped):,} of {len(self.skipped) + len(self.kept):,} items cannot be used. "
                f"The first is {self.skipped[0].name}: {self.skipped[0].reason}"
            )
        for each in self.skipped[:20]:
            log.warning("Skipped %s: %s", each.name, each.reason)
        if len(self.skipped) > 20:
            log.warning("Skipped %s more.", f"{len(self.skipped) - 20:,}")
        return self


@dataclass
class Kind(ABC):
    """The fields of a kind are its preparation, and are stored in the model's card."""

    name: ClassVar[str]
    chunk: ClassVar[int] = 4096
    """How many items to prepare at once."""

    repeats_by_chance: ClassVar[bool] = False
    """Whether two identities may well have the very same item."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one item at the encoder's input."""

    @abstractmethod
    def collect(self, items: Any) -> Any:
        """One item or many, as a collection that `take` can index."""

    @abstractmethod
    def convert(self, items: Any) -> tuple[Array, dict[int, str]]:
        """The rows of the usable items, and why each of the others is not, by position."""

    def scale(self, rows: Array) -> Array:
        """Prepared rows, which may be compact, as the float32 input of the encoder."""
        return rows

    def spec(self) -> dict[str, Any]:
        return {"kind": self.name, **asdict(self)}

    def chunks(
        self, items: Any, order: Array | None = None, spread: Callable[..., Iterator[Any]] = map
    ) -> Iterator[Prepared]:
        """Prepare a collection piece by piece, in this order. `spread` may be an executor's `map`."""
        order = np.arange(len(items)) if order is None else order
        pieces = [order[rows] for rows in slices(len(items), self.chunk)]

        def prepared(positions: Array, converted: tuple[Array, dict[int, str]]) -> Prepared:
            rows, problems = converted
            skipped = [Skipped(describe(items, positions[i]), reason) for i, reason in sorted(problems.items())]
            return Prepared(rows, np.delete(positions, list(problems)), skipped)

        return map(prepared, pieces, spread(self.convert, (take(items, piece) for piece in pieces)))

    def prepare(self, items: Any) -> Prepared:
        return Prepared.join(list(self.chunks(self.collect(items))))

    def inputs(self, items: Any) -> Array:
        """Exactly what the encoder receives for these items. Train your own network on this."""
        return self.scale(self.prepare(items).all_or_error())
