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

import numpy as np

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


def to_list(tensor):
    axes = range(call("NumDims", tensor, returns=c_int))
    shape = tuple(call("Dim", tensor, axis, returns=c_int64) for axis in axes)
    kind, data = call("TensorType", tensor, returns=c_int), call("TensorData", tensor)
    if kind != STRING:
        pointer = POINTER({FLOAT: ctypes.c_float, BOOL: ctypes.c_bool}[kind])
        return np.ctypeslib.as_array(ctypes.cast(data, pointer), shape).tolist()
    cells = range(data, data + int(np.prod(shape)) * STRING_BYTES, STRING_BYTES)
    texts = [
        ctypes.string_at(
            call("StringGetDataPointer", cell), call("StringGetSize", cell, returns=c_size_t)
        ).decode()
        for cell in cells
    ]
    return np.reshape(texts, shape).tolist()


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
