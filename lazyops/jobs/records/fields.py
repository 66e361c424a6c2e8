"""Records: trees of named columns. A leaf holds a blob's name, an array, or only a type."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from lazyops.graph import BlobReference
from lazyops.jobs.records.naming import join_names


class Field:
    """A record, or any part of one. Fields are equal if their names, types and metadata are."""

    def __init__(self, children: Sequence[Field], names: Sequence[str] = ()) -> None:
        self._children = dict(zip(names or map(str, range(len(children))), children, strict=True))
        self._parent: tuple[Field | None, int] = (None, 0)
        # Where the columns of each child start among ours.
        self._field_offsets = [0]
        for index, child in enumerate(children):
            child._parent = (self, index)
            self._field_offsets.append(self._field_offsets[-1] + len(child.all_scalars()))

    def _columns(self) -> Iterator[tuple[str, Scalar]]:
        for name, child in self._children.items():
            for inner, scalar in child._columns():
                yield join_names(name, inner, separator=":"), scalar

    def all_scalars(self) -> list[Scalar]:
        return [scalar for _, scalar in self._columns()]

    def field_names(self) -> list[str]:
        """The path of each column, with `:` between its parts."""
        return [name for name, _ in self._columns()]

    def field_types(self) -> list[np.dtype[Any]]:
        return [scalar.dtype for scalar in self.all_scalars()]

    def field_metadata(self) -> list[Any]:
        return [scalar.metadata for scalar in self.all_scalars()]

    def field_blobs(self) -> list[Any]:
        return [scalar.get() for scalar in self.all_scalars()]

    def has_blobs(self) -> bool:
        return all(scalar._blob is not None for scalar in self.all_scalars())

    def clone(self, keep_blobs: bool = True) -> Self:
        twin = copy.copy(self)
        children = [child.clone(keep_blobs) for child in self._children.values()]
        Field.__init__(twin, children, list(self._children))
        return twin

    def clone_schema(self) -> Self:
        return self.clone(keep_blobs=False)

    def slice(self) -> slice:
        """Where this field's columns are among those of the whole record."""
        start = 0
        parent, index = self._parent
        while parent is not None:
            start += parent._field_offsets[index]
            parent, index = parent._parent
        return slice(start, start + len(self.all_scalars()))

    def _find(self, path: str) -> Field | None:
        name, colon, rest = path.partition(":")
        child = self._children.get(name)
        return child._find(rest) if colon and child is not None else child

    def __getitem__(self, path: Any) -> Any:
        found = self._find(path)
        if found is None:
            raise KeyError(f"no field {path!r} among {self.field_names()}")
        return found

    def __contains__(self, path: str) -> bool:
        return self._find(path) is not None

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Field)
            and self.field_names() == other.field_names()
            and self.field_types() == other.field_types()
            and self.field_metadata() == other.field_metadata()
        )

    def __repr__(self) -> str:
        children = ", ".join(f"{name}={child!r}" for name, child in self._children.items())
        return f"{type(self).__name__}({children})"


class Scalar(Field):
    """One column. `dtype` may have a shape, as in `(np.float32, 3)`. Call it for its blob."""

    def __init__(self, dtype: Any = None, blob: Any = None, metadata: Any = None) -> None:
        super().__init__([])
        self.metadata = None
        self.set(dtype, blob, metadata)

    def _columns(self) -> Iterator[tuple[str, Scalar]]:
        yield "", self

    def __call__(self) -> Any:
        return self.get()

    def __repr__(self) -> str:
        return f"Scalar({self.dtype!r}, {self._blob!r})"

    def get(self) -> Any:
        if self._blob is None:
            raise ValueError("this field is only a schema: it has neither a blob nor values")
        return self._blob

    def field_type(self) -> np.dtype[Any]:
        return self.dtype

    def clone(self, keep_blobs: bool = True) -> Self:
        twin = super().clone(keep_blobs)
        if not keep_blobs:
            twin._blob = None
        return twin

    def set(
        self, dtype: Any = None, blob: Any = None, metadata: Any = None, unsafe: bool = False
    ) -> None:
        """Replace the type and the blob. `unsafe` is Caffe2's, and changes nothing."""
        if isinstance(dtype, tuple) and dtype[0] is np.void:
            raise TypeError(f"a field with the shape {dtype[1]} needs a type too")
        self.dtype: np.dtype[Any] = np.dtype(np.void if dtype is None else dtype)
        if metadata is not None:
            self.metadata = metadata
        self.set_value(blob)

    def set_metadata(self, value: Any) -> None:
        self.metadata = value

    def set_value(self, blob: Any, unsafe: bool = False) -> None:
        """Replace the blob with a name, or with values, which are converted to the type."""
        self._blob: Any
        if blob is None or isinstance(blob, BlobReference):
            self._blob = blob
        elif isinstance(blob, str):
            self._blob = BlobReference(blob)
        else:
            self._blob = self._as_rows(blob)

    def _as_rows(self, values: Any) -> np.ndarray[Any, Any]:
        base, row_shape = self.dtype.base, self.dtype.shape
        rows = np.atleast_1d(values if base.kind in "VSU" else np.asarray(values, base))
        if base.kind == "V":
            return rows
        if base.kind == "U" and rows.dtype.kind != "U":
            texts = [item.decode() if isinstance(item, bytes) else item for item in rows.flat]
            rows = np.array(texts, str).reshape(rows.shape)
        if rows.shape == (0,):
            return rows.reshape(0, *row_shape)
        if row_shape and rows.shape[1:] != row_shape:
            raise ValueError(f"expected rows of shape {row_shape}, got an array of {rows.shape}")
        if rows.ndim > 1 and base.itemsize:
            self.dtype = np.dtype((base, rows.shape[1:]))
        return rows


class Struct(Field):
    """Named fields, given as pairs and read as attributes. A name like `a:b` nests.

    A field may be a Field, a dtype, an array or a blob. The struct holds copies.
    """

    def __init__(self, *fields: tuple[str, Any]) -> None:
        merged: dict[str, Field] = {}
        for path, value in fields:
            name, colon, rest = path.partition(":")
            if not name or name == "lengths":
                raise ValueError(f"{path!r} cannot name a field of a Struct")
            field = Struct((rest, value)) if colon else as_field(value)
            if name in merged:
                earlier = merged[name]
                if not (isinstance(earlier, Struct) and isinstance(field, Struct)):
                    raise ValueError(f"the field {name!r} is given twice")
                field = earlier + field
            merged[name] = field
        super().__init__(list(merged.values()), list(merged))

    @property
    def fields(self) -> dict[str, Field]:
        return self._children

    def get_children(self) -> list[tuple[str, Field]]:
        return list(self._children.items())

    def get(self, name: str, default: Any = None) -> Any:
        return self._children.get(name, default)

    def __len__(self) -> int:
        return len(self._children)

    def __getattr__(self, name: str) -> Any:
        fields = vars(self).get("_children", {})
        if name not in fields:
            raise AttributeError(f"no field {name!r} among {list(fields)}")
        return fields[name]

    def __setattr__(self, name: str, value: object) -> None:
        if "_children" in vars(self) and not name.startswith("_"):
            raise TypeError(f"cannot assign to {name!r}: a Struct is fixed once it is made")
        super().__setattr__(name, value)

    def __getitem__(self, key: str | int | Sequence[str | int]) -> Any:
        """A field by path or position or, for several of those, a Struct of them."""
        if isinstance(key, str):
            return super().__getitem__(key)
        names = list(self._children)
        if isinstance(key, int):
            return self._children[names[key]]
        paths = [names[item] if isinstance(item, int) else item for item in key]
        return Struct(*((path, self[path]) for path in paths))

    def __add__(self, other: Struct) -> Struct:
        """The fields of both. Two structs of one name are merged in turn."""
        if not isinstance(other, Struct):
            return NotImplemented
        for name in self._children.keys() & other._children.keys():
            if not (isinstance(self[name], Struct) and isinstance(other[name], Struct)):
                raise TypeError(f"cannot merge the two fields named {name!r}")
        return Struct(*self.get_children(), *other.get_children())

    def __sub__(self, other: Struct) -> Struct:
        """The fields that `other` lacks."""
        if not isinstance(other, Struct):
            return NotImplemented
        kept: list[tuple[str, Field]] = []
        for name, field in self._children.items():
            removed = other.get(name)
            if removed is None:
                kept.append((name, field))
            elif isinstance(field, Struct) and (rest := field - removed):
                kept.append((name, rest))
        return Struct(*kept)


class List(Field):
    """Any number of values a row: the column `lengths` says how many of `values` each row has."""

    def __init__(self, values: Any, lengths_blob: Any = None) -> None:
        is_field = isinstance(lengths_blob, Field)
        lengths = lengths_blob.clone() if is_field else Scalar(np.int32, lengths_blob)
        super().__init__([lengths, as_field(values)], ["lengths", "values"])

    def __getattr__(self, name: str) -> Any:
        """`lengths`, `values`, and the fields of a struct of values, which come first."""
        parts = vars(self).get("_children", {})
        values = parts.get("values")
        if isinstance(values, Struct) and name in values.fields:
            return values.fields[name]
        found = values if name in ("items", "value") else parts.get(name)
        if found is None:
            raise AttributeError(f"a List has no field {name!r}")
        return found


def Map(
    keys: Any,
    values: Any,
    keys_name: str = "keys",
    values_name: str = "values",
    lengths_blob: Any = None,
) -> List:
    """A List of pairs."""
    return List(Struct((keys_name, keys), (values_name, values)), lengths_blob)


def as_field(value: Any) -> Field:
    if isinstance(value, Field):
        return value.clone()
    return Scalar(value) if isinstance(value, type | np.dtype) else Scalar(blob=value)
