"""When a template expires."""

import math
import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from numbers import Real

from nearkin.errors import NearkinError

Expires = str | float | timedelta | datetime | None

NEVER = math.inf
"""An expiry that the user has lifted. It differs from None, which says nothing and so keeps an identity's expiry."""
_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
SPAN = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])")
_LOOKS_LIKE_A_TIME = 1e9
_LONGEST = 100 * 366 * _SECONDS["d"]


class ExpiredError(NearkinError):
    """An expiry lies in the past."""


def moment(expires: Expires) -> float | None:
    """In seconds since 1970, from a span such as "24h", a number of seconds, a date and time, or "never"."""
    if expires is None:
        return None
    if isinstance(expires, str) and expires.strip().lower() == "never":
        return NEVER
    now, seconds = time.time(), None
    if isinstance(expires, str) and (span := SPAN.fullmatch(expires.strip())):
        seconds = float(span[1]) * _SECONDS[span[2]]
    elif isinstance(expires, timedelta):
        seconds = expires.total_seconds()
    elif isinstance(expires, Real) and not isinstance(expires, bool) and float(expires) < _LOOKS_LIKE_A_TIME:
        seconds = float(expires)
    elif isinstance(expires, str | datetime):
        with suppress(ValueError, OverflowError):
            seconds = (datetime.fromisoformat(expires) if isinstance(expires, str) else expires).timestamp() - now
    if seconds is None:
        raise NearkinError(
            "An expiry is a span in s, m, h, d or w, such as 24h, a time such as 2030-01-31T18:00, or never; "
            f"got {expires!r}."
        )
    if not 0 < seconds < _LONGEST:
        error = ExpiredError if seconds <= 0 else NearkinError
        raise error(f"An expiry must lie in the next hundred years, and {expires!r} does not.")
    return now + seconds


def as_iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
