"""Arrays, tensors and DataFrames as the files that input layers read. Data travels as files, so
that one reader checks and converts all of it."""

import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lionet.errors import BadInput


def _is_instance(value: object, package: str, name: str) -> bool:
    """Without importing the package: if it is not loaded, nothing is of its types."""
    return package in sys.modules and isinstance(value, getattr(sys.modules[package], name))


def is_table(value: Any) -> bool:
    """A DataFrame whose columns have names. One with numbers for them is an array."""
    return _is_instance(value, "pandas", "DataFrame") and any(
        isinstance(name, str) for name in value.columns)


def is_data(value: object) -> bool:
    return isinstance(value, np.ndarray) or any(_is_instance(value, *kind) for kind in [
        ("pandas", "DataFrame"), ("pandas", "Series"), ("torch", "Tensor")])


def as_array(value: Any) -> NDArray[Any]:
    if _is_instance(value, "torch", "Tensor"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.itemsize < 4 else value
    array = np.asarray(value)
    if array.dtype.kind != "O":
        return array
    try:
        return array.astype(np.float64)  # As of a DataFrame with columns of several types.
    except (TypeError, ValueError) as error:
        raise BadInput(f"an array must hold only numbers: {error}") from error


def save(value: Any, stem: Path) -> str:
    """Writes a table as CSV and all else as .npy, and returns the path."""
    if not is_table(value):
        np.save(f"{stem}.npy", np.ascontiguousarray(as_array(value)), allow_pickle=False)
        return f"{stem}.npy"
    truths = [name for name, kind in value.dtypes.items() if kind.kind == "b"]
    value.astype(dict.fromkeys(truths, "Int8")).to_csv(f"{stem}.csv", index=False, encoding="utf-8")
    return f"{stem}.csv"


def with_labels(table: Any, labels: Any) -> tuple[Any, list[str]]:
    """The table and its columns of labels. `labels` names those, or has a row for each row."""
    if labels is None:
        return table, []
    if isinstance(labels, str) or (isinstance(labels, list) and labels
                                   and all(name in table.columns for name in labels)):
        names = [labels] if isinstance(labels, str) else labels
        if names[0] not in table.columns:
            raise BadInput(f"the table has no column {names[0]!r}, only {list(table.columns)}")
        return table, names
    pandas = sys.modules["pandas"]
    columns = pandas.DataFrame(as_array(labels) if _is_instance(labels, "torch", "Tensor")
                               else labels)
    if len(columns) != len(table):
        raise BadInput(f"there are {len(columns)} labels for the table's {len(table)} rows")
    # Rows go by their place, as in an array, and a column of the labels' name is no feature.
    columns = columns.rename(columns=lambda name: name if isinstance(name, str) else f"label{name}")
    features = table.drop(columns=columns.columns, errors="ignore")
    return (pandas.concat([part.reset_index(drop=True) for part in (features, columns)], axis=1),
            list(columns.columns))


def _table_settings(table: Any, labels: list[str], numbers: bool | None) -> dict[str, object]:
    if numbers is None:
        numbers = len(labels) > 1 or any(table[name].dtype.kind == "f" for name in labels)
    settings: dict[str, object] = {
        "backend": "textfile", "path": table, "label_path": "", "separator": ",",
        "decimal_mark": ".", "encoding": "utf-8", "has_header": True,
        "category_column": [str(name) for name, kind in table.dtypes.items()
                            if kind.name == "category"]}
    if labels:
        settings |= {"target_column": labels} if numbers else {"label_column": labels[0]}
    return settings


def _array_settings(records: Any, labels: Any, numbers: bool | None) -> dict[str, object]:
    settings: dict[str, object] = {"backend": "npy", "path": as_array(records), "label_path": ""}
    if labels is None:
        return settings
    array = as_array(labels)
    size = math.prod(array.shape[1:])
    if numbers is None:
        numbers = size > 1 or array.dtype.kind == "f"
    return settings | {"label_path": array, "target_size": size if numbers else 0}


def settings(records: Any, labels: Any, numbers: bool | None = None) -> dict[str, object]:
    """The `store_conf` that reads them. `numbers` says whether the labels are numbers to predict,
    as by default floats are."""
    if is_table(records):
        return _table_settings(*with_labels(records, labels), numbers)
    return _array_settings(records, labels, numbers)
