"""Parquet, through pyarrow."""

from collections.abc import Iterator
from typing import IO, Any

from ..streams import check_expansion
from ..table import ReadOptions, Row, Table, optional, parsing


def _values(column: Any) -> list[Any]:
    """Python's times end at microseconds. Finer ones need pandas, and are otherwise read as Arrow prints them."""
    try:
        return list(column.to_pylist())
    except ValueError:
        if "[ns" not in str(column.type):
            raise
        return [" ".join(column[at : at + 1].to_string().split()[1:-1]) for at in range(len(column))]


def read_parquet(file: IO[bytes], options: ReadOptions) -> Table:
    options.allow("Parquet")
    parquet = optional("pyarrow.parquet", "Parquet")
    with parsing("Parquet file"):
        size = file.seek(0, 2)
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_expansion(size, sum(group.total_byte_size + 8 * group.num_rows for group in groups))
    names = table.schema_arrow.names

    def records() -> Iterator[tuple[Any, ...]]:
        unpacked = 0  # counted again, since a dictionary page stores a repeated text once
        with parsing("Parquet file"):
            for batch in table.iter_batches(batch_size=32, use_threads=False):
                unpacked += batch.nbytes
                check_expansion(size, unpacked)
                yield from zip(*map(_values, batch.columns), strict=True)

    rows = (Row(f"row {number}", dict(zip(names, cells, strict=True))) for number, cells in enumerate(records(), 1))
    return Table(rows, names)
