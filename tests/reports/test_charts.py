import numpy as np
import pytest

from keras_cooc.reports import charts


def test_the_second_stage_goes_on_from_the_first(history):
    accuracy, _, loss = charts.training_curves(history)
    epochs = {name: [dot.x for dot in dots] for name, dots in accuracy.lines.items()}
    assert epochs == {"Stage one": [0, 1, 2, 3], "Stage two": [3, 4, 5]}
    assert [dot.y for dot in loss.lines["Stage two"]] == [0.4, 0.3]


@pytest.mark.parametrize("values", [(0, 0), (1, 1), (0.333, 0.334), (0.02, 0.97), (0.7, 1)])
def test_every_dot_lies_within_its_axes(values):
    history = [
        {"stage": "one", "epoch": epoch, "val_accuracy": value, "val_loss": 40 * value}
        for epoch, value in enumerate(values)
    ]
    accuracy, loss = charts.training_curves(history)
    assert 0 <= accuracy.y.ticks[0] < accuracy.y.ticks[-1] <= 1
    for chart in (accuracy, loss):
        shares = [(chart.x.share(d.x), chart.y.share(d.y)) for d in chart.lines["Stage one"]]
        np.testing.assert_allclose(shares, np.clip(shares, 0, 1), atol=1e-9)
        assert len({chart.y.style.format(tick) for tick in chart.y.ticks}) == len(chart.y.ticks)
