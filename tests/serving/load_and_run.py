"""Run exports through TensorFlow's C++ SavedModel loader, the one that TF Serving calls.

    python load_and_run.py LIBTENSORFLOW PHOTO... < calls.json > answers.json

It uses the C library alone, so neither TensorFlow's Python package nor Keras is imported. The
input maps each version folder to {"input": tensor name, "outputs": {name: tensor name}}.
"""

import ctypes
import json
import os
import sys
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

FLOAT, STRING, BOOL = 1, 7, 10
STRING_BYTES = 24  # sizeof(TF_TString)

library = ctypes.CDLL(sys.argv[1])


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


def call(name, *arguments, returns=c_void_p):
    """Call TF_`name`. Plain integers are passed as wide as a pointer."""
    function = getattr(library, f"TF_{name}")
    function.restype = returns
    return function(*(c_void_p(x) if isinstance(x, int) else x for x in arguments))


def checked(name, *arguments):
    status = call("NewStatus")
    result = call(name, *arguments, status)
    if call("GetCode", status, returns=c_int):
        sys.exit(call("Message", status, returns=c_char_p).decode())
    return result


def find(graph, tensor_name):
    operation, index = tensor_name.split(":")
    return Output(call("GraphOperationByName", graph, operation.encode()), int(index))


def to_tensor(files):
    tensor = call("AllocateTensor", STRING, (c_int64 * 1)(len(files)), 1, len(files) * STRING_BYTES)
    data = call("TensorData", tensor)
    for row, file in enumerate(files):
        call("StringInit", data + row * STRING_BYTES)
        call("StringCopy", data + row * STRING_BYTES, file, len(file))
    return tensor


def to_text(cell):
    size = call("StringGetSize", cell, returns=c_size_t)
    return ctypes.string_at(call("StringGetDataPointer", cell), size).decode()


def to_list(tensor):
    kind, data = call("TensorType", tensor, returns=c_int), call("TensorData", tensor)
    count = call("TensorElementCount", tensor, returns=c_int64)
    if kind == STRING:
        values = [to_text(data + cell * STRING_BYTES) for cell in range(count)]
    else:
        pointer = POINTER({FLOAT: ctypes.c_float, BOOL: ctypes.c_bool}[kind])
        values = ctypes.cast(data, pointer)[:count]
    if call("NumDims", tensor, returns=c_int) == 1:
        return values
    width = call("Dim", tensor, 1, returns=c_int64)
    return [values[start : start + width] for start in range(0, count, width)]


def answer(folder, names, files):
    graph, tags = call("NewGraph"), (c_char_p * 1)(b"serve")
    options, path = call("NewSessionOptions"), os.fsencode(folder)
    session = checked("LoadSessionFromSavedModel", options, None, path, tags, 1, graph, None)
    count = len(names["outputs"])
    inputs = (Output * 1)(find(graph, names["input"])), (c_void_p * 1)(to_tensor(files)), 1
    wanted = (Output * count)(*(find(graph, name) for name in names["outputs"].values()))
    results = (c_void_p * count)()
    checked("SessionRun", session, None, *inputs, wanted, results, count, None, 0, None)
    checked("DeleteSession", session)
    return dict(zip(names["outputs"], map(to_list, results), strict=True))


files = [Path(path).read_bytes() for path in sys.argv[2:]]
answers = {folder: answer(folder, names, files) for folder, names in json.load(sys.stdin).items()}
assert not {"tensorflow", "keras", "keras_cooc"} & sys.modules.keys()
json.dump(answers, sys.stdout)
