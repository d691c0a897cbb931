"""Any image-classification set of TensorFlow Datasets, written out once as plain files."""

import json
import logging
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote

from keras_cooc.data.datasets.download import check_reachable
from keras_cooc.data.datasets.folders import cached_photos
from keras_cooc.data.listing import SPLIT_NAMES, Example, Listing
from keras_cooc.data.notes import name_some
from keras_cooc.errors import DataError
from keras_cooc.system.process import contained_imports
from keras_cooc.system.progress import progress

logger = logging.getLogger(__name__)

_INDEX = "index.json"


def load_tfds(name: str, data_dir: Path | None) -> Listing:
    """List a TFDS set. `data_dir` is TFDS's own folder, read only the first time."""
    root = cached_photos(
        f"tfds-{quote(name, safe='')}", lambda folder: _write(_prepare(name, data_dir), folder)
    )
    index = json.loads((root / _INDEX).read_text(encoding="utf-8"))
    examples = (Example(root / path, label, split) for path, label, split in index["examples"])
    return Listing(name, tuple(examples), index["note"])


def _prepare(name: str, data_dir: Path | None) -> Any:
    with contained_imports():
        import tensorflow_datasets as tfds

    try:
        builder = tfds.builder(name, data_dir=data_dir)
        _image_and_label(builder)  # Refuse another kind of set before its download.
        if not builder.is_prepared():
            for url in [url for url in builder.url_infos or () if url.startswith("http")][:1]:
                check_reachable(url)
            logger.info("Downloading tfds:%s (%s)", name, builder.info.download_size)
            builder.download_and_prepare()
    except tfds.core.DatasetNotFoundError as error:
        raise DataError(f"TensorFlow Datasets has no set called {name!r}.") from error
    except Exception as error:  # Each builder runs code of its own.
        raise DataError(f"Cannot load tfds:{name}: {str(error).strip().rstrip('.')}.") from error
    return builder


def _image_and_label(builder: Any) -> tuple[str, str]:
    """Return the keys of the set's photo and class: the supervised pair, or the usual names."""
    import tensorflow_datasets as tfds

    features = dict(builder.info.features.items())
    for image, label, *_ in [builder.info.supervised_keys or ("", ""), ("image", "label")]:
        kinds = [features.get(key) if isinstance(key, str) else None for key in (image, label)]
        if all(map(isinstance, kinds, (tfds.features.Image, tfds.features.ClassLabel))):
            return image, label
    raise ValueError(f"it is not a set of photos with one class each, but has {list(features)}")


def _write(builder: Any, folder: Path) -> None:
    import tensorflow_datasets as tfds

    image, label = _image_and_label(builder)
    names = builder.info.features[label].names
    uses = Counter(names)  # ImageNet's "crane" is both a bird and a machine.
    names = [name if uses[name] == 1 else f"{name} ({i})" for i, name in enumerate(names)]
    sizes = {split: info.num_examples for split, info in builder.info.splits.items()}
    used = sorted(sizes.keys() & SPLIT_NAMES.keys() or sizes)
    rows = []
    with progress(f"Unpacking {builder.name}", sum(sizes[split] for split in used)) as advance:
        for split in used:
            (folder / split).mkdir(parents=True)
            records = builder.as_dataset(split, decoders={image: tfds.decode.SkipDecoding()})
            pairs = records.map(lambda record: (record[image], record[label]))
            for number, (encoded, target) in enumerate(pairs.as_numpy_iterator()):
                if target >= 0:  # A competition's test photos come without labels.
                    path = f"{split}/{number}.{'png' if encoded[1:4] == b'PNG' else 'jpg'}"
                    (folder / path).write_bytes(encoded)
                    rows.append((path, names[target], SPLIT_NAMES.get(split)))
                advance(1)
    unused = sorted(sizes.keys() - {path.partition("/")[0] for path, _, _ in rows})
    note = f"Passed over, as unlabelled or not train, validation or test: {name_some(unused)}."
    index = {"examples": rows, "note": note if unused else ""}
    (folder / _INDEX).write_text(json.dumps(index), encoding="utf-8")
