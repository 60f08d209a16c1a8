"""Keeping a run from destroying what an earlier one left at the same place."""

from pathlib import Path

from nearkin.errors import NearkinError
from nearkin.model import Model
from nearkin.training.settings import Place


def check_unfinished_run(out: Path, *, resume: bool, force: bool) -> None:
    """Refuse to start anew over the checkpoint of an unfinished run, unless with `force`."""
    checkpoint = Place(out, None, resume).checkpoint
    if checkpoint.exists() and not (resume or force):
        raise NearkinError(
            f"{checkpoint} holds an unfinished run, which a new one would overwrite. "
            "Add --resume to go on with it, or --force to start anew."
        )


def check_may_save_interrupted(place: Place) -> None:
    """Refuse to put an interrupted model in the place of a finished one. Ctrl-C may mean that `out` was a mistake."""
    try:
        earlier = Model.read(place.out)
    except NearkinError:  # There is no model to lose.
        return
    if not earlier.training.get("interrupted"):
        advice = "Add --resume to finish this run." if place.checkpoint.exists() else "Train again to replace it."
        raise NearkinError(f"Training was interrupted, so {place.out} keeps the finished model that it had. {advice}")
