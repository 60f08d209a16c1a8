"""`Gallery.search` beside faiss's HNSW32 and hnswlib, each at the least effort that reaches a recall.

A set is SOURCE-COUNT-DIMENSIONS, where the source is `clusters` or `text`. The memory figures need Linux.
"""

import bisect
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import hnswlib
import numpy as np
from common import parser, race, row, seconds
from search_inputs import K, load

import nearkin
from nearkin.gallery.approximate import indexed

SETS = [f"{source}-200000-{dim}" for source in ("clusters", "text") for dim in (128, 384)]
SETS += ["clusters-1000000-128", "clusters-1000000-384"]
EFFORTS = sorted({round(16 * 1.12**step) for step in range(38)})
PRIVATE = "print([line.split()[1] for line in open('/proc/self/status') if 'RssAnon' in line][0])"


class Faiss:
    def build(self, vectors):
        self.index = faiss.IndexHNSWFlat(vectors.shape[1], 32)
        self.index.add(vectors)

    def search(self, queries, effort):
        self.index.hnsw.efSearch = effort
        return self.index.search(queries, K)[1]

    def reopened(self, file):
        faiss.write_index(self.index, file)
        return f"import faiss; index = faiss.read_index({file!r}); index.search(queries, {K})"


class Hnswlib:
    def build(self, vectors):
        self.index = hnswlib.Index("l2", vectors.shape[1])
        self.index.init_index(len(vectors))
        self.index.add_items(vectors)

    def search(self, queries, effort):
        self.index.set_ef(effort)
        return self.index.knn_query(queries, K)[0]

    def reopened(self, file):
        self.index.save_index(file)
        made = f"import hnswlib; index = hnswlib.Index('l2', {self.index.dim})"
        return f"{made}; index.load_index({file!r}); index.knn_query(queries, {K})"


def recall(found, truth):
    return (found.astype(np.int64)[:, :, None] == truth[:, None]).any(axis=2).mean()


def least_effort(peer, queries, truth, wanted):
    """A peer that never reaches the recall gets its highest effort."""
    place = bisect.bisect_left(EFFORTS, wanted, key=lambda effort: recall(peer.search(queries, effort), truth))
    return EFFORTS[min(place, len(EFFORTS) - 1)]


def python(code, queries):
    program = f"import numpy; queries = numpy.load({queries!r}); {code}"
    return subprocess.run([sys.executable, "-c", program], check=True, capture_output=True, text=True).stdout


def one_by_one(search, queries):
    turns = itertools.cycle(range(0, len(queries), 200))
    return lambda: [search(query[None]) for query in queries[next(turns) :][:200]]


def measure(name, kept, scratch):
    vectors, queries, truth = load(name, kept)
    identities, peers = [str(number) for number in range(len(vectors))], [Faiss(), Hnswlib()]
    gallery = nearkin.Gallery(scratch / "gallery", nearkin.Model.for_vectors(vectors.shape[1]))
    built = [seconds(lambda peer=peer: peer.build(vectors)) for peer in peers]
    alone, durable = seconds(lambda: indexed(vectors)), seconds(lambda: gallery.enroll_many(identities, vectors))

    def searches(wanted):
        efforts = [least_effort(peer, queries, truth, wanted) for peer in peers]
        return [lambda some, peer=peer, ef=ef: peer.search(some, ef) for peer, ef in zip(peers, efforts, strict=True)]

    ways = [lambda some: gallery.search(some, K).identities, *searches(0.98), *searches(0.99)]
    recalls = [recall(way(queries), truth) for way in ways]
    batch = np.array(race(*(lambda way=way: way(queries) for way in ways)))
    one = np.array(race(*(one_by_one(way, queries) for way in ways[:3]))) * 1000 / 200

    np.save(file := str(scratch / "queries.npy"), queries)
    ours = f"import nearkin; gallery = nearkin.Gallery({str(gallery.path)!r}); gallery.search"
    cold = min(seconds(lambda: python(f"{ours}(queries[0]).names", file)) for _ in range(3))
    programs = [f"{ours}(queries)", *(peer.reopened(str(scratch / type(peer).__name__)) for peer in peers)]
    memory = [int(python(f"{program}; {PRIVATE}", file)) / 1024 for program in programs]
    row(
        name,
        f"{recalls[0]:.3f} ({gallery.info()['recall']:.3f})",
        f"{len(queries) / batch[0]:,.0f}: {batch[1:3].min() / batch[0]:.1f} / {batch[3:].min() / batch[0]:.1f}",
        f"{one[0]:.2f} / {one[1:].min():.2f}",
        f"{alone:.1f}: {min(built) / alone:.1f}",
        f"{durable:.1f}: {min(built) / durable:.1f}",
        f"{cold:.2f}",
        f"{memory[0]:.0f} / {min(memory[1:]):.0f}",
    )
    print(f"peers: built in {np.round(built)} s; recall {np.round(recalls[1:], 3)}", file=sys.stderr)
    print(f"peers: {np.round(len(queries) / batch[1:])} a second", file=sys.stderr, flush=True)
    gallery.close()


def main():
    options = parser(__doc__, needs_data=False)
    options.add_argument("sets", nargs="*", default=SETS)
    options.add_argument("--keep", type=Path, help="a folder in which to keep the inputs for the next run")
    given = options.parse_args()
    row(
        "set",
        "recall (stated)",
        "queries a second: times the peer at 0.98 / 0.99",
        "one query, ms: ours / peer",
        "index, s: times faster",
        "enrolling, s: times faster",
        "open and answer, s",
        "MB: ours / peer",
    )
    for name in given.sets:
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, given.keep or Path(scratch), Path(scratch))


if __name__ == "__main__":
    main()
