"""pgvector's HNSW index: built when the gallery is large enough, and tuned whenever it has doubled."""

import logging

import numpy as np

from nearkin.errors import StoreError
from nearkin.gallery.approximate import AIM, K
from nearkin.gallery.binding import Binding
from nearkin.gallery.postgres.searching import Finder
from nearkin.gallery.postgres.store import PostgresStore
from nearkin.model.bulk import unpack
from nearkin.warning import warn

log = logging.getLogger(__name__)

_FEWEST, _WIDEST = 2_000, 2_000
EFFORTS = (40, 60, 90, 130, 200, 300, 450, 670, 1_000)
_QUERIES = 100
_MOST_MEGABYTES = 2_000


def follow(store: PostgresStore, binding: Binding) -> None:
    """A gallery works without its index, so a failure is only told."""
    try:
        with store.transaction():
            size, indexed = next(store.run("SELECT size, indexed FROM revision"))
        if size >= max(_FEWEST, 2 * indexed) and binding.model.dim <= _WIDEST:
            _build_and_tune(store, binding, size)
    except StoreError as error:
        warn("The index is out of date, so searches are slower. %s", error)


def _build_and_tune(store: PostgresStore, binding: Binding, size: int) -> None:
    dim = binding.model.dim
    with store.transaction(write=True):
        if store.revision().model != binding.revision or size < 2 * next(store.run("SELECT indexed FROM revision"))[0]:
            return  # another process was first
        log.info("Indexing %s templates.", f"{size:,}")
        megabytes = min(64 + size * (4 * dim + 700) // 2**20, _MOST_MEGABYTES)
        # A parallel build keeps its graph in shared memory, of which a container has 64 MB.
        store.run(
            f"SET LOCAL maintenance_work_mem = '{megabytes}MB'; SET LOCAL max_parallel_maintenance_workers = 0; "
            f"CREATE INDEX IF NOT EXISTS nearest ON templates USING hnsw ((vector::vector({dim})) vector_l2_ops) "
            "WITH (ef_construction = 100); ANALYZE templates"
        )
        names = [name for (name,) in store.run("SELECT identity FROM templates ORDER BY random() LIMIT %s", _QUERIES)]
        queries = unpack([*{each.identity: each.vector for each in store.templates(names)}.values()], dim)
    # Each query finds itself first, which proves nothing.
    finder = Finder(store.connections, binding.revision, None)
    farthest = [hits[-1].distance * (1 + 1e-5) for hits in finder.nearest(queries, K + 1) if hits]
    for effort in EFFORTS:
        found = finder._replace(effort=effort).through_index(queries, K + 1)
        counts = [sum(hit.distance <= limit for hit in hits) - 1 for hits, limit in zip(found, farthest, strict=False)]
        if (recall := float(np.mean(counts or 0)) / K) >= AIM:
            break
    with store.transaction(write=True):
        if store.revision().model == binding.revision:
            store.run("UPDATE revision SET indexed = %s, effort = %s, recall = %s", size, effort, round(recall, 4))
            store.model_changed()  # by which other processes learn of it
