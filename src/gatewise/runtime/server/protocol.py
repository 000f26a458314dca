"""Requests and responses as bytes. Each tensor is one column of a table."""

import json
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gatewise.errors import GatewiseError
from gatewise.interface.pipeline import Schema
from gatewise.interface.stream import Columns
from gatewise.wording import listed, quoted

HEADER_LENGTH = "Inference-Header-Content-Length"
DTYPES = {
    "BOOL": np.dtype("?"),
    **{f"UINT{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BF16": np.dtype("<u2"),  # the upper half of an FP32
}
FLOATS = ("FP16", "FP32", "FP64", "BF16")
MOST_INPUTS, LONGEST_ID = 10_000, 256
_LENGTH = struct.Struct("<I")
_KINDS = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}
SequenceId = int | str


class Refusal(GatewiseError):
    """An error with an HTTP status other than 400."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Request:
    """`outputs` says of each wanted output whether it goes as bytes. None means all of them."""

    columns: dict[str, NDArray[Any]]
    id: str | None
    sequence: SequenceId | None
    start: bool
    end: bool
    outputs: dict[str, bool] | None
    binary: bool


def decode(body: bytes, header_length: str | None, schema: Schema, most_rows: int) -> Request:
    length = len(body) if header_length is None else _header_length(header_length, len(body))
    if header_length is not None and not length:
        return Request(_raw_input(body, schema, most_rows), None, None, False, False, None, True)
    try:
        header = json.loads(body[:length])
    except (ValueError, RecursionError) as error:
        raise GatewiseError(f"The request is not valid JSON: {error}.") from None
    parameters = _field(header, "parameters", dict, {})
    binary = _field(parameters, "binary_data_output", bool, False)
    start, end = (_field(parameters, f"sequence_{flag}", bool, False) for flag in ("start", "end"))
    sequence = _sequence_id(parameters.get("sequence_id", 0))
    if sequence is None and (start or end):
        raise GatewiseError("sequence_start and sequence_end need a sequence_id.")
    outputs = {
        _field(each, "name", str): _field(
            _field(each, "parameters", dict, {}), "binary_data", bool, binary
        )
        for each in _field(header, "outputs", list, [])
    }
    columns = _columns(_field(header, "inputs", list), memoryview(body)[length:], most_rows)
    name = _field(header, "id", str, "") or None
    return Request(columns, name, sequence, start, end, outputs or None, binary)


def encode(
    result: Columns, declared: Mapping[str, bool], request: Request, header: dict[str, Any]
) -> tuple[bytes, int | None]:
    """The response, and the length of its JSON if binary data follows that."""
    result = dict(result.items())
    tensors, chunks, rows = [], [], len(next(iter(result.values())))
    for name, binary in (request.outputs or dict.fromkeys(result, request.binary)).items():
        column = result[name] if name in result else np.full(rows, np.nan)
        is_number = declared.get(name, False)
        tensor = describe(name, is_number, rows)
        if binary:
            chunks.append(_number_bytes(column) if is_number else _text_bytes(column))
            tensor["parameters"] = {"binary_data_size": len(chunks[-1])}
        else:
            tensor["data"] = _numbers(column) if is_number else _texts(column)
        tensors.append(tensor)
    given = {"id": request.id} if request.id else {}
    text = json.dumps({**header, **given, "outputs": tensors}).encode()
    return b"".join([text, *chunks]), len(text) if chunks else None


def describe(name: str, is_number: bool, rows: int = -1) -> dict[str, Any]:
    return {"name": name, "datatype": "FP64" if is_number else "BYTES", "shape": [rows]}


def ids_written_as(text: str) -> list[SequenceId]:
    """The sequences that a part of a path may name: a number first, and then the text."""
    is_number = text.isascii() and text.isdigit() and len(text) <= 20
    return [int(text), text] if is_number else [text]


def _raw_input(body: bytes, schema: Schema, most_rows: int) -> dict[str, NDArray[Any]]:
    """With no JSON at all, the body is the model's one input: its numbers, or a single text."""
    inputs = schema.inputs
    if len(inputs) > 1:
        raise GatewiseError(
            f"{HEADER_LENGTH}: 0 says that the body is the raw data of the only input, and this "
            f"model has {listed(list(inputs))}. For a body of JSON alone, leave that header out."
        )
    ((name, is_number),) = inputs.items()
    data = body if is_number else _LENGTH.pack(len(body)) + body
    tensor = describe(name, is_number, len(data) // DTYPES["FP64"].itemsize if is_number else 1)
    tensor["parameters"] = {"binary_data_size": len(data)}
    return _columns([tensor], memoryview(data), most_rows)


def _field(holder: Any, name: str, kind: type, default: Any = None) -> Any:
    if not isinstance(holder, dict):
        raise GatewiseError(f'Expected an object with "{name}", and found {quoted(holder)}.')
    value = default if holder.get(name) is None else holder[name]
    if not isinstance(value, kind):
        found = "missing" if value is None else quoted(value)
        raise GatewiseError(f'"{name}" must be {_KINDS[kind]}, and is {found}.')
    return value


def _header_length(text: str, most: int) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= most):
        raise GatewiseError(f"{HEADER_LENGTH} must be from 0 to {most}, and is {quoted(text)}.")
    return int(text)


def _sequence_id(value: Any) -> SequenceId | None:
    is_number = type(value) is int and 0 <= value < 2**64
    if not (is_number or (isinstance(value, str) and len(value) <= LONGEST_ID)):
        raise GatewiseError(
            f"sequence_id must be a uint64 or a string of up to {LONGEST_ID} characters, "
            f"and is {quoted(value)}."
        )
    return value or None


def _columns(tensors: list[Any], rest: memoryview, most_rows: int) -> dict[str, NDArray[Any]]:
    if not 0 < len(tensors) <= MOST_INPUTS:
        raise GatewiseError(f'"inputs" must hold from 1 to {MOST_INPUTS:,} tensors.')
    columns: dict[str, NDArray[Any]] = {}
    for tensor in tensors:
        name = _field(tensor, "name", str)
        if name in columns:
            raise GatewiseError(f"The input {quoted(name)} comes twice.")
        try:
            name.encode()
            columns[name], rest = _column(tensor, rest, most_rows)
        except Refusal:
            raise
        except (ValueError, OverflowError) as error:
            raise GatewiseError(f"The input {quoted(name)}: {str(error).rstrip('.')}.") from None
    if rest:
        raise GatewiseError(f"{len(rest):,} bytes at the end of the request belong to no input.")
    if len({len(values) for values in columns.values()}) > 1:
        sizes = [f"{name}: {len(values)}" for name, values in columns.items()]
        raise GatewiseError(
            f"The inputs are columns of one table, but their rows are {listed(sizes)}."
        )
    return columns


def _column(tensor: Any, rest: memoryview, most_rows: int) -> tuple[NDArray[Any], memoryview]:
    """A tensor's values, and the binary data that is left after it."""
    match tensor:
        # One reading, which is what most tensors of a sequence hold, needs none of the checks.
        case {"datatype": "FP64" | "FP32", "shape": [1] as shape, "data": [float() as reading]}:
            if type(shape[0]) is int and "parameters" not in tensor:
                return np.array([reading]), rest
    shape, datatype = _field(tensor, "shape", list), _field(tensor, "datatype", str)
    if not shape or type(shape[0]) is not int or shape[0] < 1 or shape[1:] not in ([], [1]):
        raise ValueError(f"its shape must be [rows], with one row or more, and is {quoted(shape)}")
    if (rows := shape[0]) > most_rows:
        raise Refusal(413, f"A request may have {most_rows:,} rows, and this has {rows:,}.")
    if datatype not in DTYPES and datatype != "BYTES":
        raise ValueError(f"there is no datatype {quoted(datatype)}")
    size = _field(tensor, "parameters", dict, {}).get("binary_data_size")
    if size is None:
        values = _from_json(_field(tensor, "data", list), datatype)
    elif type(size) is not int or not 0 <= size <= len(rest):
        raise ValueError(f"binary_data_size is {quoted(size)}, and {len(rest):,} bytes are left")
    elif datatype == "BYTES":
        values, rest = _split_texts(rest[:size], rows), rest[size:]
    else:
        values, rest = np.frombuffer(rest[:size], DTYPES[datatype]), rest[size:]
        if datatype == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
    if len(values) != rows:
        raise ValueError(f"its shape says {rows:,} values, and it has {len(values):,}")
    return values.astype(np.float64) if datatype in FLOATS else values, rest


def _from_json(data: list[Any], datatype: str) -> NDArray[Any]:
    values = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in data]
    allowed: tuple[type, ...] = {"BYTES": (str,), "BOOL": (bool,)}.get(datatype, (int,))
    if datatype in FLOATS:
        allowed = (int, float, type(None))
    if wrong := [each for each in values if type(each) not in allowed]:
        raise ValueError(f"{quoted(wrong[0])} is not of its datatype, {datatype}")
    if datatype == "BYTES":
        "".join(values).encode()  # JSON can spell half of a surrogate pair, which is no text
        return np.array(values, object)
    return np.array(values, np.float64 if datatype in FLOATS else DTYPES[datatype])


def _split_texts(data: memoryview, rows: int) -> NDArray[Any]:
    texts, position = list[str](), 0
    while position + _LENGTH.size <= len(data) and len(texts) < rows:
        start = position + _LENGTH.size
        position = start + _LENGTH.unpack_from(data, position)[0]
        texts.append(str(data[start:position], "utf-8"))
    if position != len(data):
        raise ValueError("the lengths of its strings do not add up to its binary_data_size")
    return np.array(texts, object)


def _numbers(column: Any) -> list[float | None]:
    """JSON has no NaN, and null is what its readers accept."""
    return [each if math.isfinite(each) else None for each in np.asarray(column, float).tolist()]


def _texts(column: Any) -> list[str]:
    return [
        "" if pd.isna(each) else each.isoformat() if isinstance(each, datetime) else str(each)
        for each in (column if isinstance(column, list) else column.tolist())
    ]


def _number_bytes(column: Any) -> bytes:
    return np.asarray(column, DTYPES["FP64"]).tobytes()


def _text_bytes(column: Any) -> bytes:
    encoded = (text.encode() for text in _texts(column))
    return b"".join(_LENGTH.pack(len(text)) + text for text in encoded)
