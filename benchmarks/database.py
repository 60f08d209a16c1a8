"""A gallery in PostgreSQL beside hand-written SQL on the same index, and beside a folder."""

import itertools
import json
import tempfile
from pathlib import Path

import postgres
import psycopg
from common import parser, race, row, seconds
from search_inputs import K, load

import nearkin


def main():
    options = parser(__doc__, needs_data=False)
    options.add_argument("set", nargs="?", default="clusters-200000-128", help="as for search.py")
    options.add_argument("--keep", type=Path, help="a folder in which to keep the inputs for the next run")
    given = options.parse_args()
    if not (programs := postgres.programs()):
        raise SystemExit(postgres.MISSING)
    with tempfile.TemporaryDirectory() as scratch, postgres.Server(programs, "shared_buffers=1GB") as server:
        vectors, queries, truth = load(given.set, given.keep or Path(scratch))
        (count, dim), admin = vectors.shape, psycopg.connect(server.url, autocommit=True)
        folder, shared = (
            nearkin.Gallery(place, nearkin.Model.for_vectors(dim)) for place in (scratch + "/g", server.url)
        )
        row(
            "store",
            "bytes a template",
            "bulk enrolment, µs a template",
            "one enrolment, ms",
            "one search, ms",
            "recall",
        )
        turns, late = itertools.cycle(queries), itertools.count()
        for name, gallery in (("folder", folder), ("PostgreSQL", shared)):
            bulk = seconds(lambda own=gallery: own.enroll_many(range(count), vectors))
            found = gallery.search(queries, K).identities.astype(int)
            search, enrol = race(
                lambda own=gallery: own.search(next(turns), K),
                lambda own=gallery: own.enroll(f"x{next(late)}", -next(turns)),
            )
            size = sum(file.stat().st_size for file in Path(scratch, "g").rglob("*"))
            if gallery is shared:
                size = next(admin.execute("SELECT pg_total_relation_size('nearkin.templates')"))[0]
            recall = (found[:, :, None] == truth[:, None]).any(axis=2).mean()
            row(
                name,
                f"{size / count:,.0f}",
                f"{1e6 * bulk / count:.0f}",
                f"{1000 * enrol:.1f}",
                f"{1000 * search:.2f}",
                f"{recall:.3f}",
            )

        (effort,) = next(admin.execute("SELECT effort FROM nearkin.revision"))
        admin.execute(f"SET hnsw.ef_search = {effort}")
        query = f"SELECT identity, vector::vector({dim}) <-> %s::vector FROM nearkin.templates ORDER BY 2 LIMIT {K}"

        def by_hand():
            return [
                admin.execute(query, [json.dumps(each.tolist())], prepare=True).fetchall() for each in queries[:300]
            ]

        hand, one, batch = race(
            by_hand, lambda: [shared.search(each, K) for each in queries[:300]], lambda: shared.search(queries[:300], K)
        )
        row(
            f"SQL by hand, ef_search {effort}",
            f"{hand / 0.3:.2f} ms",
            f"one at a time {one / hand - 1:+.0%}",
            f"in a batch {batch / hand - 1:+.0%}",
        )
        admin.close()


if __name__ == "__main__":
    main()
