"""timm's ResNets, of any depth. They pad and stride in other places than Keras's do."""

import itertools

import keras
import numpy as np


def residual_blocks(pixels: keras.KerasTensor, arrays: dict[str, np.ndarray]) -> list:
    """Return the output of each residual block of the network that `arrays` holds."""

    def convolve(x: keras.KerasTensor, name: str, norm: str, stride: int = 1) -> keras.KerasTensor:
        kernel = arrays[f"{name}.weight"].transpose(2, 3, 1, 0)
        size, _, _, filters = kernel.shape
        # TensorFlow's "same" pads only the far side when it strides; PyTorch pads both.
        if stride > 1 and size > 1:
            x = keras.layers.ZeroPadding2D(size // 2)(x)
        convolution = keras.layers.Conv2D(
            filters,
            size,
            stride,
            "valid" if stride > 1 else "same",
            use_bias=False,
            kernel_initializer="zeros",
        )
        normalisation = keras.layers.BatchNormalization(epsilon=1e-5)
        x = normalisation(convolution(x))
        convolution.set_weights([kernel])
        parts = ("weight", "bias", "running_mean", "running_var")
        normalisation.set_weights([arrays[f"{norm}.{part}"] for part in parts])
        return x

    def block(x: keras.KerasTensor, at: str, stride: int) -> keras.KerasTensor:
        shortcut = x
        if f"{at}.downsample.0.weight" in arrays:
            shortcut = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        # The first 3×3 convolution strides, which in a bottleneck is the second of three.
        *inner, last = (1, stride, 1) if f"{at}.conv3.weight" in arrays else (stride, 1)
        for number, step in enumerate(inner, 1):
            x = keras.layers.ReLU()(convolve(x, f"{at}.conv{number}", f"{at}.bn{number}", step))
        number = len(inner) + 1
        x = convolve(x, f"{at}.conv{number}", f"{at}.bn{number}", last)
        return keras.layers.ReLU()(keras.layers.Add()([shortcut, x]))

    x = keras.layers.ReLU()(convolve(pixels, "conv1", "bn1", 2))
    x = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
    outputs = []
    for stage in range(1, 5):
        for index in itertools.count():
            if f"layer{stage}.{index}.conv1.weight" not in arrays:
                break
            x = block(x, f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1)
            outputs.append(x)
    return outputs
