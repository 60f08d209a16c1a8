"""Vectors in bulk, streamed to a file."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from nearkin.data import Dataset
from nearkin.errors import NearkinError
from nearkin.files import replacing
from nearkin.model import Model
from nearkin.neighbors import Array


def embed_to_file(model: Model, dataset: Dataset, path: Path) -> None:
    """One row for each item, in order; so an unusable item is an error. Parquet also has identities and names."""
    writers = {".npy": _write_npy, ".parquet": _write_parquet}
    if path.suffix.lower() not in writers:
        raise NearkinError(f"Vectors go to a .npy or a .parquet file, not to {path.name}.")
    chunks = model.kind.chunks(model.kind.collect(dataset.items))
    with replacing(path) as file:
        vectors = ((part.kept, model.encode(part.all_or_error(), part.kept)) for part in chunks)
        writers[path.suffix.lower()](file, dataset, model.dim, vectors)


def _write_npy(file: BinaryIO, dataset: Dataset, dim: int, chunks: Iterator[tuple[Array, Array]]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (len(dataset), dim)})
    for _, vectors in chunks:
        file.write(vectors.astype("<f4", copy=False).tobytes())


def _write_parquet(file: BinaryIO, dataset: Dataset, dim: int, chunks: Iterator[tuple[Array, Array]]) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    schema = pa.schema({"identity": pa.string(), "name": pa.string(), "vector": pa.list_(pa.float32(), dim)})
    with ParquetWriter(file, schema) as writer:
        for positions, vectors in chunks:
            names = [dataset.describe(position) for position in positions]
            columns = [
                dataset.labels[positions],
                names,
                pa.FixedSizeListArray.from_arrays(vectors.ravel(), dim),
            ]
            writer.write_batch(pa.record_batch(columns, schema=schema))
