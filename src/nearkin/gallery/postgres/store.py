"""A store in one schema of a PostgreSQL database."""

import json
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from hashlib import sha256
from typing import Any

import psycopg

from nearkin.errors import NearkinError, StoreError
from nearkin.gallery.filters import Term, terms
from nearkin.gallery.postgres.connections import Connections, Sent, swapped
from nearkin.gallery.store import Listed, Revision, Template

FORMAT = 1
LIVING = "(expires IS NULL OR expires > %s)"

_FIELDS = Template._fields[:-1]
# In a binary COPY a vector's bytes need no type of their own.
_TYPES = (
    "text",
    "bytea",
    "bytea",
    "text",
    "float8",
    "text",
    "bytea",
    "bytea",
    "bytea",
    "int8",
    "int8[]",
    "int8[]",
    "float8[]",
)
_SELECTED = ", ".join("vector_send(vector)" if each == "vector" else each for each in Template._fields)
_SCHEMA = f"""
CREATE TABLE revision (
    format int, model bigint, templates bigint, size bigint, last bigint, identities bigint,
    indexed bigint, effort int, recall float8 -- the size when the index was last tuned, and what that gave
);
-- Counting starts at the time, so that a process tells this gallery from a deleted one of the same name.
INSERT INTO revision SELECT {FORMAT}, start, 0, 0, start, 0, 0, NULL, NULL
    FROM CAST(extract(epoch FROM clock_timestamp()) * 1e6 AS bigint) start;
CREATE TABLE blobs (key text PRIMARY KEY, value bytea NOT NULL);
CREATE TABLE templates (
    id bigint PRIMARY KEY, expires float8, identity text COLLATE "C" NOT NULL, digest bytea NOT NULL,
    vector vector NOT NULL, name text, source bytea, content bytea, metadata text NOT NULL, thumbnail bytea,
    terms bigint[], number_keys bigint[], numbers float8[] -- the metadata as filters see it
);
ALTER TABLE templates ALTER vector SET STORAGE MAIN;
CREATE INDEX ON templates (identity, digest);
CREATE INDEX ON templates (expires) WHERE expires IS NOT NULL;
CREATE INDEX ON templates USING gin (terms) WHERE terms IS NOT NULL;
"""


def code(key: str, term: Term | None = None) -> int:
    """A hash, since a value may be too long for an index."""
    return int.from_bytes(sha256(json.dumps([key, term]).encode()).digest()[:8], signed=True)


class PostgresStore:
    """Writers take turns on the one row of `revision`. Readers see a snapshot."""

    def __init__(self, url: str, *, create: bool) -> None:
        self.connections, self._local = Connections(url), threading.local()
        self.place = self.connections.place
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    @contextmanager
    def transaction(self, *, write: bool = False, wait: bool = True) -> Iterator[None]:
        turn = "SELECT FROM revision FOR UPDATE" + " NOWAIT" * (not wait)
        isolation = f"READ COMMITTED; {turn}" if write else "REPEATABLE READ READ ONLY"
        with self.connections.begun(f"BEGIN ISOLATION LEVEL {isolation}", prepare=False) as cursor:
            self._local.cursor = cursor
            with self._ending(cursor.connection, write):
                yield

    def frozen(self) -> AbstractContextManager[None]:
        return self.transaction()

    def run(self, query: str, *values: object) -> psycopg.Cursor[Any]:
        return self._local.cursor.execute(query, values or None)

    def revision(self) -> Revision:
        return Revision(*next(self.run("SELECT model, templates, size, last FROM revision")))

    def get(self, key: str) -> bytes | None:
        row = self._local.cursor.execute("SELECT value FROM blobs WHERE key = %s", [key], binary=True).fetchone()
        return row and row[0]

    def put(self, key: str, value: bytes | None) -> None:
        self.run("DELETE FROM blobs WHERE key = %s", key)
        if value is not None:
            self.run("INSERT INTO blobs VALUES (%s, %b)", key, value)

    def model_changed(self) -> None:
        self.run("UPDATE revision SET model = model + 1")

    def add(self, templates: Sequence[Template]) -> None:
        if not templates:
            return
        revision, names = self.revision(), {each.identity for each in templates}
        if not revision.size:  # the new vectors may be of another length, and an index is built faster at the end
            self.run(f"DROP INDEX IF EXISTS {self.connections.schema}.nearest")
            self.run("UPDATE revision SET indexed = 0, effort = NULL, recall = NULL")
        new_names = len(names) - (self._count_among(names) if revision.size else 0)
        columns = f"{', '.join(_FIELDS)}, id, terms, number_keys, numbers"
        with self._local.cursor.copy(f"COPY templates ({columns}) FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(_TYPES)
            for id, (identity, digest, vector, *others, _) in enumerate(templates, revision.last + 1):
                copy.write_row((identity, digest, Sent(vector).as_binary(), *others, id, *_for_filters(str(others[0]))))
        self._count(len(templates), new_names)
        self.run("UPDATE revision SET last = last + %s", len(templates))

    def erase(self, ids: Sequence[int]) -> None:
        if ids:
            gone = [name for (name,) in self.run("DELETE FROM templates WHERE id = ANY(%s) RETURNING identity", [*ids])]
            self._count(-len(gone), self._count_among({*gone}) - len({*gone}))

    def templates(
        self, identities: Collection[str] | None = None, digests: Collection[bytes] | None = None
    ) -> list[Template]:
        condition, values = _among(identity=identities, digest=digests)
        return self._templates(f"{condition} ORDER BY id", *values)

    def following(self, after: int, limit: int) -> list[Template]:
        return self._templates("AND id > %s ORDER BY id LIMIT %s", after, limit)

    def listing(self, identities: Collection[str] | None = None) -> list[Listed]:
        condition, values = _among(identity=identities)
        query = f"SELECT {', '.join(Listed._fields)} FROM templates WHERE {LIVING} {condition} ORDER BY identity, id"
        return [*map(Listed._make, self.run(query, time.time(), *values))]

    def identities(self, after: str, limit: int | None) -> list[str]:
        query = f"SELECT DISTINCT identity FROM templates WHERE {LIVING} AND identity > %s ORDER BY 1 LIMIT %s"
        return [name for (name,) in self.run(query, time.time(), after, limit)]

    def details(self, ids: Sequence[int], column: str) -> dict[int, Any]:
        assert column in _FIELDS
        return dict(self.run(f"SELECT id, {column} FROM templates WHERE id = ANY(%s)", [*ids]).fetchall())

    def expired(self) -> list[int]:
        return [id for (id,) in self.run("SELECT id FROM templates WHERE expires <= %s", time.time())]

    def close(self) -> None:
        self.connections.close()

    @contextmanager
    def _ending(self, connection: psycopg.Connection[Any], write: bool) -> Iterator[None]:
        try:
            yield
        except NearkinError:
            connection.execute("ROLLBACK")
            raise
        try:
            connection.execute("COMMIT")
        except psycopg.OperationalError as error:
            if write:
                raise StoreError(
                    f"The connection to {self.place} broke at the last moment, so the change is there whole or not "
                    "at all. It is safe to repeat."
                ) from error

    def _templates(self, condition: str, *values: object) -> list[Template]:
        query = f"SELECT {_SELECTED} FROM templates WHERE {LIVING} {condition}"
        rows = self._local.cursor.execute(query, [time.time(), *values], binary=True)
        return [Template(identity, digest, swapped(sent[4:]), *others) for identity, digest, sent, *others in rows]

    def _count_among(self, names: Collection[str]) -> int:
        query = "SELECT count(*) FROM unnest(%s::text[]) n WHERE EXISTS (SELECT FROM templates WHERE identity = n)"
        return next(self.run(query, [*names]))[0]

    def _count(self, templates: int, identities: int) -> None:
        query = "UPDATE revision SET templates = templates + %s, size = size + %s, identities = identities + %s"
        self.run(query, abs(templates), templates, identities)

    def _open(self, create: bool) -> None:
        schema = self.connections.schema
        # Two processes may want to create it at once, and all galleries share the extension.
        with self.connections.begun(
            "BEGIN; SELECT pg_advisory_xact_lock(hashtext('nearkin'))", prepare=False
        ) as cursor:
            if next(cursor.execute("SELECT to_regclass(%s)", [f"{schema}.revision"]))[0] is None:
                if not create:
                    raise NearkinError(
                        f"There is no gallery at {self.place}. To create one, enrol with a model (--model)."
                    )
                cursor.execute("CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")
                if next(cursor.execute("SELECT to_regnamespace(%s)", [schema]))[0] is None:
                    cursor.execute(f"CREATE SCHEMA {schema}")
                cursor.execute(_SCHEMA)
            pgvector = "(SELECT string_to_array(extversion, '.')::int[] FROM pg_extension WHERE extname = 'vector')"
            version, extension = next(cursor.execute(f"SELECT format, {pgvector} FROM revision"))
            if version > FORMAT:
                raise NearkinError(f"{self.place} has gallery format {version}, from a newer nearkin. Upgrade.")
            if extension < [0, 8]:
                raise NearkinError(f"{self.place} needs pgvector 0.8 or later. Run `ALTER EXTENSION vector UPDATE`.")
            cursor.execute("COMMIT")


def _among(**allowed: Collection[Any] | None) -> tuple[str, list[list[Any]]]:
    given = {column: [*values] for column, values in allowed.items() if values is not None}
    return " ".join(f"AND {column} = ANY(%s)" for column in given), [*given.values()]


def _for_filters(metadata: str) -> tuple[list[Any] | None, ...]:
    if metadata == "{}":
        return None, None, None
    found = [(key, term) for key, value in json.loads(metadata).items() for term in terms(value)]
    numbers = [(key, value) for key, (form, value) in found if form != "text"]
    return [code(*each) for each in found], [code(key) for key, _ in numbers], [value for _, value in numbers]
