"""The errors that a user can cause. Each message names the cause and the fix."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from numbers import Integral
from typing import Any

_PASSWORD = re.compile(r"(postgres[\w+]*:/+[^:/@\s]*:)\S*(?=@)|([?&]password=)[^&\s]*")
_SMALL_TORCH = (
    " Without a GPU, first save some gigabytes with: "
    "pip install torch torchvision --index-url https://download.pytorch.org/whl/cpu"
)


def without_password(text: str) -> str:
    """A database's URL may turn up in any message, such as one about a file of that name."""
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


class NearkinError(Exception):
    """Something is wrong with the input or the request."""

    def __init__(self, message: str = "") -> None:
        super().__init__(without_password(message))


class ItemError(NearkinError):
    """One item cannot be used. Bulk jobs list it and go on."""


class NotEnrolledError(NearkinError):
    """The gallery does not have this identity."""


class StoreError(NearkinError):
    """A gallery's database cannot be read or written, through no fault of the request."""


class CollapseError(NearkinError):
    """Training gave every item the same vector."""


class MissingExtraError(NearkinError, ImportError):
    """An optional dependency is not installed."""


def require_extra(extra: str, *modules: str) -> None:
    """Name the extra to install, where one of its modules is absent."""
    for module in modules:
        if find_spec(module) is None:
            advice = _SMALL_TORCH if module == "torch" else ""
            raise MissingExtraError(
                f"This needs {module}, which comes with nearkin's extra '{extra}'. Install nearkin again as "
                f'nearkin[{extra}]; in its checkout, that is: pip install ".[{extra}]".{advice}'
            )


@contextmanager
def file_errors(action: str) -> Iterator[None]:
    """Report what the operating system refuses, such as a full disk, as a NearkinError."""
    try:
        yield
    except OSError as error:
        raise NearkinError(f"Cannot {action}: {error.strerror or error}.") from error


def expect(name: str, value: object, sort: Any, wanted: str) -> None:
    """For an argument that would otherwise fail deep inside, with one of Python's own errors."""
    if not isinstance(value, sort):
        raise NearkinError(f"{name} must be {wanted}, not a {type(value).__name__}.")


def expect_path(name: str, value: object) -> None:
    expect(name, value, str | os.PathLike, "a path")


def expect_count(name: str, value: object, meaning: str) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise NearkinError(f"{name} {meaning}, so it must be 1 or more; got {value!r}.")
