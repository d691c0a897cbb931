import tensorflow as tf

from tests.gpu_kernels import ops_without_gpu_kernel

IMAGES = tf.TensorSpec([None, 8, 8, 3])


def missing(function, *specs):
    return ops_without_gpu_kernel(
        tf.function(function, autograph=False).get_concrete_function(*specs)
    )


def test_flags_bicubic_but_not_bilinear_resizing():
    assert missing(lambda x: tf.image.resize(x, [4, 4], "bilinear"), IMAGES) == []
    assert missing(lambda x: tf.image.resize(x, [4, 4], "bicubic"), IMAGES) == [
        "ResizeBicubic(T=float32)"
    ]


def test_looks_inside_loops():
    def resize_each(images):
        return tf.map_fn(lambda image: tf.image.resize(image, [4, 4], "bicubic"), images)

    assert missing(resize_each, IMAGES) == ["ResizeBicubic(T=float32)"]


def test_flags_a_type_that_the_gpu_kernel_lacks():
    assert missing(lambda x: x @ x, tf.TensorSpec([2, 2], tf.float32)) == []
    assert missing(lambda x: x @ x, tf.TensorSpec([2, 2], tf.int32)) == ["MatMul(T=int32)"]
