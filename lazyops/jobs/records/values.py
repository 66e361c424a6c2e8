"""Moving records between arrays, nets and workspaces."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any, TypeVar

import numpy as np

from lazyops.formats.dtypes import to_data_type
from lazyops.graph import BlobReference, Net
from lazyops.jobs.records.fields import Field, List, Scalar, Struct, as_field
from lazyops.jobs.records.naming import fresh_blob

Record = TypeVar("Record", bound=Field)


def from_blob_list(schema: Record, values: Iterable[Any]) -> Record:
    """A record like `schema` that holds one blob, or one array, for each column."""
    record = schema.clone_schema()
    scalars, values = record.all_scalars(), list(values)
    if len(values) != len(scalars):
        raise ValueError(f"the columns are {schema.field_names()}, but got {len(values)} values")
    for scalar, value in zip(scalars, values, strict=True):
        scalar.set_value(value)
    return record


def from_columns(columns: Mapping[str, Scalar]) -> Field:
    """The record whose `field_names()` are these paths."""
    if "" in columns:
        if len(columns) > 1:
            raise ValueError(
                f"a column cannot also hold the fields {sorted(filter(None, columns))}"
            )
        return columns[""]
    groups: dict[str, dict[str, Scalar]] = {}
    for path, scalar in columns.items():
        name, _, rest = path.partition(":")
        groups.setdefault(name, {})[rest] = scalar
    children = {name: from_columns(group) for name, group in groups.items()}
    if children.keys() == {"lengths", "values"}:
        return List(children["values"], children["lengths"])
    return Struct(*children.items())


def as_record(value: Any) -> Field:
    """A record from a record, a mapping, a sequence of pairs or of fields, or one blob."""
    if isinstance(value, Field):
        return value
    if isinstance(value, Mapping):
        pairs = list(value.items())
    elif not isinstance(value, list | tuple):
        return as_field(value)
    elif all(isinstance(item, tuple) and len(item) == 2 for item in value):
        pairs = list(value)
    else:
        pairs = [(f"field_{index}", item) for index, item in enumerate(value)]
    return Struct(*((name, as_record(item)) for name, item in pairs))


def new_record(net: Net, schema: Record) -> Record:
    """A record of new blob names, each after its column. It adds no operator."""
    names = (name or "unnamed_scalar" for name in schema.field_names())
    return from_blob_list(schema, [fresh_blob(net, name) for name in names])


def constant(net: Net, value: Any, name: str | None = None, dtype: Any = None) -> BlobReference:
    """`net.const`, but floats are float32 unless `dtype` says otherwise: a net stores no more."""
    if dtype is None and getattr(value, "dtype", None) == np.float64:
        dtype = np.float32
    return net.const(value, name, dtype)


def const_record(net: Net, arrays: Record) -> Record:
    """Make `net` fill a blob with each array, and return the record of those blobs."""
    record = new_record(net, arrays)
    for blob, array in zip(record.field_blobs(), arrays.field_blobs(), strict=True):
        constant(net, array, blob)
    return record


def empty_record(net: Net, schema: Record) -> Record:
    """Make `net` empty the blobs of a record, which are new ones if it is only a schema."""
    holds_names = all(isinstance(scalar._blob, str) for scalar in schema.all_scalars())
    record = schema if holds_names else new_record(net, schema)
    for blob, dtype in zip(record.field_blobs(), record.field_types(), strict=True):
        data_type = to_data_type(np.float32 if dtype.base.kind == "V" else dtype.base)
        net.ConstantFill([], blob, shape=[0, *dtype.shape], dtype=data_type)
    return record


def feed_record(
    record: Field, arrays: Field | Sequence[Any], workspace: MutableMapping[str, Any]
) -> None:
    """Give the blobs of a record the values of another, or those of a list."""
    values = arrays.field_blobs() if isinstance(arrays, Field) else arrays
    converted = from_blob_list(record, values).field_blobs()
    workspace.update(zip(record.field_blobs(), converted, strict=True))


def fetch_record(record: Record, workspace: Mapping[str, Any]) -> Record:
    """The values of a record's blobs, as a record."""
    return from_blob_list(record, [workspace[blob] for blob in record.field_blobs()])
