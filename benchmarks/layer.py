"""Time `CoOccurrence`, called eagerly, beside the plain FFT and shifted matrix products.

    python benchmarks/layer.py [--headline-only]

Both baselines run inside `tf.function`. Times are milliseconds an image, the best of a few calls.
"""

import argparse
import functools
import time

import numpy as np
import tensorflow as tf
from plain_cooccurrence import plain_cooccurrence
from processes import peak_gigabytes

from keras_cooc.layers.cooccurrence import CoOccurrence

HEADLINE_SHAPES = [(14, 128), (28, 128)]
# Side and channels of the maps of VGG, ResNet and ViT stages, whole or after a 1×1 convolution.
SHAPES = [(7, 512), (7, 256), (14, 512), (14, 64), (16, 128), (28, 96), (32, 64), (56, 32)]
SHIFTED_BYTES = 1.5e9


def shifted_products(maps, max_offset):
    """One matrix product an offset, skipping the half that symmetry gives. Square maps only."""
    batch, side, _, n = maps.shape

    def update(best, offset):
        dy, dx = offset[0], offset[1]
        left, right = tf.maximum(-dx, 0), tf.maximum(dx, 0)
        fixed = tf.reshape(maps[:, : side - dy, left : side - right], [batch, -1, n])
        moved = tf.reshape(maps[:, dy:, right : side - left], [batch, -1, n])
        return tf.maximum(best, tf.matmul(fixed, moved, transpose_a=True))

    offsets = tf.constant(half_of_the_offsets(side, max_offset))
    best = tf.foldl(update, offsets, tf.fill([batch, n, n], -float("inf")))
    return tf.reshape(tf.maximum(best, tf.transpose(best, [0, 2, 1])), [batch, n * n])


def half_of_the_offsets(side, max_offset):
    reach = side - 1 if max_offset is None else min(side - 1, max_offset)
    return [(y, x) for y in range(reach + 1) for x in range(-reach if y else 0, reach + 1)]


def with_gradient(function):
    def both_passes(maps):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            values = function(maps)
        return tape.gradient(values, maps)

    return both_passes


def passes(function, wrap=lambda function: function):
    """The forward pass, and forward plus backward."""
    return [wrap(function), wrap(with_gradient(function))]


def graph(function):
    return tf.function(function, autograph=False)


def random_maps(batch, side, n):
    return tf.nn.relu(tf.random.stateless_normal([batch, side, side, n], seed=[0, 0]))


def seconds(function, maps):
    start = time.perf_counter()
    function(maps).numpy()
    return time.perf_counter() - start


def measure(function, maps):
    """Return milliseconds an image, and the seconds that the first call took on top."""
    first, later = seconds(function, maps), [seconds(function, maps)]
    while sum(later) < 0.1:
        later.append(seconds(function, maps))
    return 1000 * min(first, *later) / len(maps), first - min(later)


def in_turns(calls):
    """Measure each function on its maps, several times round, so that a slow spell hits all alike.

    Returns the best times, and what the first calls took on top.
    """
    rounds, start = [], time.perf_counter()
    while len(rounds) < 2 or time.perf_counter() - start < 4:
        rounds.append([measure(*call) for call in calls])
    times, extras = np.transpose(rounds, (2, 0, 1))
    return times.min(0), extras[0]


def report_memory():
    """Run this first: it reads the process's peak, and pays for the layer's first trace."""
    random_maps(1, 1, 1)
    idle = peak_gigabytes()
    _, extra = measure(with_gradient(CoOccurrence()), random_maps(8, 28, 512))
    print(f"8×28×28×512 forward + backward: {peak_gigabytes() - idle:.2f} GB above idle;", end=" ")
    print(f"the first call of the process took {extra:.2f} s more than a later one\n")


def report_headline():
    print("| Maps, batch 8 | Pass | Layer | Plain FFT | Ratio |\n|---|---|---|---|---|")
    for side, n in HEADLINE_SHAPES:
        maps = random_maps(8, side, n)
        names = ["forward", "forward + backward"]
        for name, *pair in zip(
            names, passes(CoOccurrence()), passes(plain_cooccurrence, graph), strict=True
        ):
            (ours, theirs), _ = in_turns([(function, maps) for function in pair])
            cells = f"{ours:.1f} | {theirs:.0f} | {theirs / ours:.0f}×"
            print(f"| {side}×{side}×{n} | {name} | {cells} |", flush=True)


def report_shapes():
    print("\nForward / forward + backward\n")
    print("| Maps | Batch | Offsets | Layer | × plain FFT | × shifted products |")
    print("|---|---|---|---|---|---|")
    worst_extra = 0.0
    for (side, n), batch in [(shape, batch) for shape in SHAPES for batch in (1, 16)]:
        maps = random_maps(batch, side, n)
        # The plain FFT takes two images at a time, at the same cost for any range of offsets.
        fft = [measure(function, maps[:2])[0] for function in passes(plain_cooccurrence, graph)]
        for max_offset in (None, 5):
            layer = CoOccurrence(max_offset)
            shifted = functools.partial(shifted_products, max_offset=max_offset)
            # Autodiff keeps each offset's operands and results, so time as many images as fit.
            kept = 4 * len(half_of_the_offsets(side, max_offset)) * n * (2 * n + side**2)
            some = maps[: max(1, int(SHIFTED_BYTES / kept))]
            forward, both = passes(shifted, graph)
            mine = [(run, maps) for run in passes(layer)]
            times, extras = in_turns([*mine, (forward, some), (both, some)])
            ours, products = times[:2], times[2:]
            worst_extra = max(worst_extra, *extras[:2])
            tf.debugging.assert_near(layer(some), forward(some), rtol=1e-4, atol=1e-3)
            cells = [
                ours,
                *([t / o for t, o in zip(times, ours, strict=True)] for times in (fft, products)),
            ]
            figures = " | ".join("{:.1f} / {:.1f}".format(*cell) for cell in cells)
            offsets = f"±{max_offset}" if max_offset else "all"
            print(f"| {side}×{side}×{n} | {batch} | {offsets} | {figures} |", flush=True)
    print(f"\nThe first call on a new shape took at most {worst_extra:.2f} s more than a later one")


def main():
    # Each baseline is traced anew for each shape, on purpose.
    tf.get_logger().setLevel("ERROR")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--headline-only", action="store_true", help="skip the table of shapes")
    arguments = parser.parse_args()
    report_memory()
    report_headline()
    if not arguments.headline_only:
        report_shapes()


if __name__ == "__main__":
    main()
