"""Parquet, through pyarrow."""

from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

from ..streams import check_expansion
from ..table import ReadOptions, Row, Table, optional, parsing


def _without_nanoseconds(arrow: Any, kind: Any, as_text: bool) -> Any:
    """The Arrow type ``kind`` with microseconds, or text, wherever it has nanoseconds."""

    def inner(field: Any) -> Any:
        return field.with_type(_without_nanoseconds(arrow, field.type, as_text))

    if arrow.types.is_struct(kind):
        return arrow.struct(map(inner, kind))
    if arrow.types.is_map(kind):
        return arrow.map_(inner(kind.key_field), inner(kind.item_field))
    if hasattr(kind, "value_field"):  # any kind of list
        return arrow.large_list(inner(kind.value_field))
    if getattr(kind, "unit", None) != "ns":
        return kind
    if as_text:
        return arrow.string()
    if arrow.types.is_timestamp(kind):
        return arrow.timestamp("us", kind.tz)
    return arrow.duration("us") if arrow.types.is_duration(kind) else arrow.time64("us")


def _values(arrow: Any, column: Any) -> list[Any]:
    """Python's times end at microseconds. Finer ones need pandas, so they are read as text, with all their digits."""
    if "[ns" in str(column.type):
        try:
            column = column.cast(_without_nanoseconds(arrow, column.type, as_text=False))
        except arrow.ArrowInvalid:
            column = column.cast(_without_nanoseconds(arrow, column.type, as_text=True))
    return list(column.to_pylist())


def read_parquet(file: IO[bytes], options: ReadOptions) -> Table:
    options.allow("Parquet")
    arrow, parquet = optional("pyarrow", "Parquet"), optional("pyarrow.parquet", "Parquet")
    with parsing("Parquet file"):
        size = file.seek(0, 2)
        table = parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_expansion(size, sum(group.total_byte_size + 8 * group.num_rows for group in groups))
    names = table.schema_arrow.names

    def batches() -> Iterator[list[dict[str, Any]]]:
        unpacked = 0  # counted again, since a dictionary page stores a repeated text once
        with parsing("Parquet file"):
            for batch in table.iter_batches(batch_size=32, use_threads=False):
                unpacked += batch.nbytes
                check_expansion(size, unpacked)
                columns = [_values(arrow, column) for column in batch.columns]
                yield [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    records = enumerate(chain.from_iterable(batches()), 1)
    return Table((Row(f"row {number}", record) for number, record in records), names)
