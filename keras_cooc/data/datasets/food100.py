"""UEC FOOD-100 (Matsuda and Yanai 2012): each dish cropped to its box, each class halved."""

from dataclasses import replace
from pathlib import Path

from keras_cooc.data.datasets.index import find_index, read_index
from keras_cooc.data.listing import Example, Listing
from keras_cooc.data.splits import hold_out


def load_food100(data_dir: Path, seed: int) -> Listing:
    """List an unpacked `UECFOOD100` folder or its parent."""
    index = find_index(data_dir, "category.txt")

    def category(line: str) -> tuple[Path, str]:
        number, name = line.split(maxsplit=1)
        return index.parent / number, name

    dishes = [
        dish
        for folder, name in read_index(index, category, header=True)
        if folder.is_dir()  # A subset leaves classes out.
        for dish in _dishes(folder, name)
    ]
    train, test = hold_out(dishes, 0.5, seed)
    return Listing(
        "food100",
        (*(replace(e, split="train") for e in train), *(replace(e, split="test") for e in test)),
        f"UEC FOOD-100 has no official split. This one is ours (seed {seed}): half of each class, "
        "with all the dishes of a photo on one side.",
    )


def _dishes(folder: Path, name: str) -> list[Example]:
    def dish(line: str) -> Example:
        photo, *corners = line.split()
        x0, y0, x1, y1 = map(float, corners)
        # A photo of several dishes stands in several class folders under the same number.
        return Example(folder / f"{photo}.jpg", name, group=photo, box=(x0, y0, x1, y1))

    return read_index(folder / "bb_info.txt", dish, header=True)
