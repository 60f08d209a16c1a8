"""A publisher's files, on the Hugging Face hub or in a folder. Nothing in them is ever run."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import huggingface_hub as hub

from nearkin.errors import NearkinError


@dataclass(frozen=True)
class Repository:
    name: str
    folder: Path
    """It holds the small files at least."""
    revision: str | None
    """The commit; None for a folder of the user's."""

    @classmethod
    def named(cls, name: str) -> Self:
        """A folder, or `owner/model` with `@revision` if wanted. A name without an owner is one of timm's."""
        if Path(name, "config.json").is_file():
            return cls(name, Path(name), None)
        name, _, revision = name.removeprefix("hf-hub:").removeprefix("timm:").partition("@")
        if "/" not in name:
            name = _in_timm(name)
        with _downloading(name):
            folder = Path(
                hub.snapshot_download(name, revision=revision or None, allow_patterns=["*.json", "README.md"])
            )
        return cls(name, folder, folder.name)

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.folder.resolve().name

    def file(self, name: str) -> Path:
        if self.revision is None:
            return self.folder / name
        with _downloading(f"{name} of {self.name}"):
            return Path(hub.hf_hub_download(self.name, name, revision=self.revision))

    def settings(self, name: str) -> Any:
        """A JSON file; empty where there is none."""
        path = self.folder / name
        return json.loads(path.read_bytes()) if path.is_file() else {}

    @property
    def license(self) -> str | None:
        card = self.folder / "README.md"
        stated = (hub.metadata_load(card) or {}).get("license") if card.is_file() else None
        return stated and str(stated)


def checked_file(repository: str, name: str, sha256: str) -> bytes:
    with _downloading(f"{name} of {repository}"):
        content = Path(hub.hf_hub_download(repository, name)).read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise NearkinError(f"{name} of {repository} is not the file that nearkin expects, so it was not used.")
    return content


def _in_timm(name: str) -> str:
    """`resnet18` is timm/resnet18.a1_in1k. Older models of transformers have no owner either."""
    from nearkin.pretrained.deep.images import hub_name

    return hub_name(name) or name


@contextmanager
def _downloading(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the errors of the hub's client and of its HTTP library share no narrower base
        raise NearkinError(
            f"Cannot get {what} from the Hugging Face hub: {str(error).strip().splitlines()[0]} Check the name and "
            "the network. Offline, give a model folder or a downloaded copy, or copy HF_HOME from another machine."
        ) from error
