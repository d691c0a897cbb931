import numpy as np
import pytest


@pytest.fixture(scope="session")
def planted():
    """Draw images from an ISV model with 3 components, 4 features and strong rank-2 sessions."""
    model = np.random.default_rng(0)
    means = 12 * np.eye(3, 4)
    subspace = model.normal(0, 0.8, (3, 4, 2))
    offsets = model.normal(0, 0.35, (8, 3, 4))

    def draw(labels, seed=0, length=(30, 60), dtype=np.float64):
        rng = np.random.default_rng(seed)
        images = []
        for label in labels:
            own = means + offsets[label] + subspace @ rng.normal(size=2)
            images.append(
                rng.normal(own[rng.integers(3, size=rng.integers(*length))]).astype(dtype)
            )
        return images

    draw.means, draw.subspace = means, subspace.reshape(12, 2)
    return draw


@pytest.fixture
def lazy():
    """A sequence with only `len` and indexing, which notes what is read."""

    class Lazy:
        def __init__(self, images):
            self._images, self.reads = images, []

        def __len__(self):
            return len(self._images)

        def __getitem__(self, index):
            assert isinstance(index, int) and 0 <= index < len(self)
            self.reads.append(index)
            return self._images[index].copy()

    return Lazy
