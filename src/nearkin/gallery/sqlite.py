"""A store in one SQLite file."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from nearkin.errors import NearkinError, file_errors
from nearkin.gallery.store import Revision, Template

FILE = "gallery.db"
FORMAT = 1

_SCHEMA = (
    "CREATE TABLE revision (model INTEGER NOT NULL, templates INTEGER NOT NULL)",
    "INSERT INTO revision VALUES (0, 0)",
    "CREATE TABLE blobs (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    """CREATE TABLE templates (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        identity TEXT NOT NULL,
        name TEXT,
        source BLOB,
        metadata TEXT NOT NULL,
        vector BLOB NOT NULL,
        digest BLOB NOT NULL,
        UNIQUE (identity, digest)
    )""",
    f"PRAGMA user_version = {FORMAT}",
)
_COLUMNS = ", ".join(Template._fields)


def is_gallery(folder: str | os.PathLike[str]) -> bool:
    return os.path.isfile(Path(folder, FILE))


class SqliteStore:
    """Uses the rollback journal: a write-ahead log would keep erased rows until a checkpoint."""

    def __init__(self, folder: Path, *, create: bool) -> None:
        self._folder = folder
        self._lock = threading.RLock()
        if not is_gallery(folder):
            self._make_room(create)
        with self._errors():
            self._db = sqlite3.connect(folder / FILE, timeout=60, isolation_level=None, check_same_thread=False)
            self._db.execute("PRAGMA synchronous = EXTRA")
            self._db.execute("PRAGMA secure_delete = ON")
            version = self._version()
        if version > FORMAT:
            raise NearkinError(f"{folder} has gallery format {version}, from a newer nearkin. Upgrade.")
        if version == 0:
            with self.transaction(write=True):
                if self._version() == 0:  # another process may have been first
                    if self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                        raise NearkinError(f"{folder / FILE} is another program's database. Choose another folder.")
                    for statement in _SCHEMA:
                        self._db.execute(statement)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[None]:
        with self._lock, self._errors():
            self._db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            with self._db:
                yield

    def revision(self) -> Revision:
        return Revision(*self._db.execute("SELECT model, templates FROM revision").fetchone())

    def get(self, key: str) -> bytes | None:
        row = self._db.execute("SELECT value FROM blobs WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def put(self, key: str, value: bytes | None) -> None:
        if value is None:
            self._db.execute("DELETE FROM blobs WHERE key = ?", (key,))
        else:
            self._db.execute("REPLACE INTO blobs VALUES (?, ?)", (key, value))

    def model_changed(self) -> None:
        self._db.execute("UPDATE revision SET model = model + 1")

    def add(self, templates: Iterable[Template]) -> int:
        rows = list(templates)
        updated = self._db.executemany(
            "UPDATE templates SET metadata = ?1 WHERE identity = ?2 AND digest = ?3 AND metadata != ?1",
            ((row.metadata, row.identity, row.digest) for row in rows if row.metadata != "{}"),
        ).rowcount
        added = self._db.executemany(
            f"INSERT INTO templates ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", rows
        ).rowcount
        self._revise(added + updated)
        return added

    def templates(self, identity: str | None = None) -> list[Template]:
        if identity is None:
            rows = self._db.execute(f"SELECT {_COLUMNS} FROM templates ORDER BY identity, id")
        else:
            rows = self._db.execute(f"SELECT {_COLUMNS} FROM templates WHERE identity = ? ORDER BY id", (identity,))
        return list(map(Template._make, rows))

    def count(self) -> int:
        return self._db.execute("SELECT count(*) FROM templates").fetchone()[0]

    def newest(self, count: int) -> list[Template]:
        last = "SELECT * FROM templates ORDER BY id DESC LIMIT ?"
        return list(
            map(Template._make, self._db.execute(f"SELECT {_COLUMNS} FROM ({last}) ORDER BY identity, id", (count,)))
        )

    def remove(self, identities: Sequence[str]) -> int:
        removed = self._db.executemany("DELETE FROM templates WHERE identity = ?", zip(identities)).rowcount
        self._revise(removed)
        return removed

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _revise(self, changes: int) -> None:
        if changes:
            self._db.execute("UPDATE revision SET templates = templates + ?", (changes,))

    def _version(self) -> int:
        return self._db.execute("PRAGMA user_version").fetchone()[0]

    def _make_room(self, create: bool) -> None:
        folder = self._folder
        if not create:
            raise NearkinError(f"There is no gallery at {folder}. To create one, enrol with a model (--model).")
        with file_errors(f"create the gallery {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            if any(not name.startswith((FILE, ".")) for name in os.listdir(folder)):
                raise NearkinError(f"{folder} exists and is not a gallery. Choose a new or empty folder.")
            (folder / FILE).touch(0o600)  # templates are personal data

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise NearkinError(f"The gallery {self._folder} cannot be used: {error}. Nothing was changed.") from error
