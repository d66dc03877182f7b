"""Parquet, through pyarrow."""

import json
from collections.abc import Iterator, Sequence
from typing import IO, Any

from ...errors import UnavailableError
from ..streams import check_expansion
from ..table import ReadOptions, Row, Table, parsing


def _class_names(feature: Any, known: Sequence[str]) -> dict[int, Any]:
    """What the numbers mean in a column of Hugging Face's. A model that was trained on the numbers keeps them."""
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)  # of a list's items
    if feature.get("_type") != "ClassLabel":
        return {}
    knows_numbers = all(name.lstrip("-").isdecimal() for name in known) and not set(known) <= set(feature["names"])
    return {-1: None} | {at: at if knows_numbers else name for at, name in enumerate(feature["names"])}


def _values(column: Any, classes: dict[int, Any]) -> list[Any]:
    """Python's times end at microseconds. Finer ones need pandas, and are otherwise read as Arrow prints them."""
    try:
        cells: list[Any] = column.to_pylist()
    except ValueError:
        if "[ns" not in str(column.type):
            raise
        return [" ".join(column[at : at + 1].to_string().split()[1:-1]) for at in range(len(column))]
    if classes:
        return [list(map(classes.get, cell)) if isinstance(cell, list) else classes.get(cell, cell) for cell in cells]
    return cells


def read_parquet(file: IO[bytes], options: ReadOptions) -> Table:
    options.allow("Parquet")
    try:
        import pyarrow.parquet as parquet
    except ImportError:
        raise UnavailableError("Parquet files need pyarrow; run 'pip install pyarrow'") from None
    with parsing("Parquet file"):
        size = file.seek(0, 2)
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_expansion(size, sum(group.total_byte_size + 8 * group.num_rows for group in groups))
        names, metadata = table.schema_arrow.names, table.schema_arrow.metadata or {}
        features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features") or {}
        classes = [_class_names(features.get(name, {}), options.known_classes) for name in names]

    def records() -> Iterator[tuple[Any, ...]]:
        unpacked = 0  # counted again, since a dictionary page stores a repeated text once
        with parsing("Parquet file"):
            for batch in table.iter_batches(batch_size=32, use_threads=False):
                unpacked += batch.nbytes
                check_expansion(size, unpacked)
                yield from zip(*map(_values, batch.columns, classes), strict=True)

    rows = (Row(f"row {number}", dict(zip(names, cells, strict=True))) for number, cells in enumerate(records(), 1))
    return Table(rows, names)
