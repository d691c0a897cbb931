"""Find, without a GPU, the operations of a traced function that could not run on one."""

import tensorflow as tf
from tensorflow.python.framework import kernels


def ops_without_gpu_kernel(function):
    """List a concrete function's operations that have no GPU kernel for the types used.

    Nested functions and loop bodies count. Each entry reads like `ResizeBicubic(T=float32)`.
    """
    graph = function.graph.as_graph_def()
    nested = {inner.signature.name: inner.node_def for inner in graph.library.function}
    nodes = [*graph.node, *(node for body in nested.values() for node in body)]
    return sorted({_describe(node) for node in nodes if not _runs_on_gpu(node)})


def _runs_on_gpu(node):
    # A kernel registered for "DEFAULT" serves every device but the CPU.
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(_satisfies(node, constraint) for constraint in kernel.constraint)
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


def _satisfies(node, constraint):
    return set(_types(node.attr[constraint.name])) <= set(constraint.allowed_values.list.type)


def _types(attribute):
    return [attribute.type] if attribute.HasField("type") else attribute.list.type


def _describe(node):
    types = [
        f"{name}={tf.as_dtype(dtype).name}"
        for name, attribute in sorted(node.attr.items())
        for dtype in _types(attribute)
    ]
    return f"{node.op}({', '.join(types)})"
