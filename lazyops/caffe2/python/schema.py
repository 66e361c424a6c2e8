"""Records and their schemas."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from lazyops.caffe2.python import workspace
from lazyops.formats.dtypes import to_data_type, to_dtype
from lazyops.graph import Net
from lazyops.jobs.records import values as records
from lazyops.jobs.records.fields import Field, List, Map, Scalar, Struct, as_field
from lazyops.jobs.records.values import Record, as_record, from_blob_list
from lazyops.jobs.records.values import const_record as ConstRecord
from lazyops.jobs.records.values import new_record as NewRecord

__all__ = [
    "ConstRecord",
    "FeatureSpec",
    "FeedRecord",
    "FetchRecord",
    "Field",
    "InitEmptyRecord",
    "List",
    "ListWithEvicted",
    "Map",
    "Metadata",
    "NamedTuple",
    "NewRecord",
    "RawTuple",
    "Scalar",
    "Struct",
    "Tuple",
    "as_record",
    "data_type_for_dtype",
    "dtype_for_core_type",
    "equal_schemas",
    "from_blob_list",
    "from_column_list",
    "is_schema_subset",
]

Metadata = collections.namedtuple(
    "Metadata", "categorical_limit expected_value feature_specs", defaults=[None, None, None]
)
FeatureSpec = collections.namedtuple(
    "FeatureSpec",
    "feature_type feature_names feature_ids feature_is_request_only desired_hash_size "
    "feature_to_index",
    defaults=[None, None, None, None, None, None],
)


class ListWithEvicted(List):
    """A List with one more column, `_evicted_values`."""

    def __init__(self, values: Any, lengths_blob: Any = None, evicted_values: Any = None) -> None:
        super().__init__(values, lengths_blob)
        is_field = isinstance(evicted_values, Field)
        evicted = as_field(evicted_values) if is_field else Scalar(np.int64, evicted_values)
        children = {**self._children, "_evicted_values": evicted}
        Field.__init__(self, list(children.values()), list(children))


def NamedTuple(name_prefix: str, *fields: Any) -> Struct:
    return Struct(*((f"{name_prefix}_{index}", field) for index, field in enumerate(fields)))


def Tuple(*fields: Any) -> Struct:
    return NamedTuple("field", *fields)


def RawTuple(num_fields: int, name_prefix: str = "field") -> Struct:
    return NamedTuple(name_prefix, *[np.void] * num_fields)


def from_column_list(
    col_names: Sequence[str],
    col_types: Sequence[Any] | None = None,
    col_blobs: Sequence[Any] | None = None,
    col_metadata: Sequence[Any] | None = None,
) -> Field:
    absent = [None] * len(col_names)
    given = (
        absent if column is None else column for column in (col_types, col_blobs, col_metadata)
    )
    columns = zip(col_names, *given, strict=True)
    return records.from_columns({name: Scalar(*parts) for name, *parts in columns})


def InitEmptyRecord(net: Net, schema_or_record: Record, enforce_types: bool = False) -> Record:
    if enforce_types and any(
        dtype.kind == "V" and not dtype.shape for dtype in schema_or_record.field_types()
    ):
        raise TypeError(f"not every column has a type: {schema_or_record!r}")
    return records.empty_record(net, schema_or_record)


def FeedRecord(blob_record: Field, arrays: Field | Sequence[Any], ws: Any = None) -> None:
    records.feed_record(blob_record, arrays, workspace.unwrap(ws))


def FetchRecord(blob_record: Record, ws: Any = None) -> Record:
    return records.fetch_record(blob_record, workspace.unwrap(ws))


def is_schema_subset(schema: Field, original_schema: Field) -> bool:
    return set(schema.field_names()) <= set(original_schema.field_names())


def equal_schemas(
    schema: Field,
    original_schema: Field,
    check_field_names: bool = True,
    check_field_types: bool = True,
    check_field_metas: bool = False,
) -> bool:
    aspects = {
        Field.field_names: check_field_names,
        Field.field_types: check_field_types,
        Field.field_metadata: check_field_metas,
    }
    return all(get(schema) == get(original_schema) for get, check in aspects.items() if check)


def data_type_for_dtype(dtype: np.dtype[Any]) -> int:
    return to_data_type(dtype.base)


def dtype_for_core_type(core_type: int) -> np.dtype[Any]:
    try:
        return to_dtype(core_type)
    except ValueError as error:
        raise TypeError(str(error)) from None
