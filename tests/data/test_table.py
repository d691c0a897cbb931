import zipfile

import pytest

from keras_cooc.data import Example, load
from keras_cooc.errors import DataError

CLEAN = "path,label\na/1.jpg,NA\na/2.jpg,001\na/3.jpg,Mésange bleue\n"


@pytest.fixture
def table(tree):
    root = tree("a/1.jpg", "a/2.jpg", "a/3.jpg", "a/e\u0301.jpg")

    def write(text, encoding="utf-8"):
        (root / "labels.csv").write_bytes(text.encode(encoding))
        return root / "labels.csv"

    return write


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t").replace("\n", "\r"),
        CLEAN.replace(",", " , ").replace("/", "\\"),
        CLEAN.replace("path,label", '"File Name","SPECIES"'),
        "Garden birds; spring, 2024\n\n" + CLEAN.replace("\n", ",,\n,,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("a/3", "path,label\na/3"),
    ],
)
def test_however_it_was_saved(table, text, encoding):
    path = table(text, encoding)
    labels = enumerate(["NA", "001", "Mésange bleue"], start=1)
    listing = load(path)
    assert listing.examples == tuple(Example(path.parent / f"a/{i}.jpg", x) for i, x in labels)
    assert ("save it as UTF-8" in listing.note) == (encoding == "cp1252")


def test_splits_groups_and_boxes(table):
    path = table(
        "xmin;ymin;xmax;ymax;Label;Set;Group;Image\n"
        '1;2,5;30;40;"Gull; ""big""";Valid;pier;a/é.jpg\n'
        ";;;;../x;TRAIN;;a/1.jpg\n"
    )
    gull, other = load(path).examples
    assert gull.path.exists()
    assert gull == Example(gull.path, 'Gull; "big"', "val", "pier", (1, 2.5, 30, 40))
    assert other == Example(path.parent / "a/1.jpg", "../x", "train")


def test_paths_can_start_from_another_folder(table, tmp_path):
    path = table(CLEAN)
    moved = path.rename(tmp_path / "labels.csv")
    assert load(moved, data_dir=path.parent).examples[0].path == path.parent / "a/1.jpg"
    (tmp_path / "tables").mkdir()
    moved = moved.rename(tmp_path / "tables/labels.csv")
    with pytest.raises(DataError, match=r"None of the photos.*--data-dir"):
        load(moved)
    with pytest.raises(DataError, match=r"None of the photos(?!.*--data-dir)"):
        load(moved, data_dir=moved.parent)


def test_says_what_it_passed_over_and_what_looks_wrong(table):
    text = 'path,label,site\na/1.jpg,Robin,"by the\nshed"\na/2.jpg,,y\na/3.jpg,robin,z\n'
    listing = load(table(text))
    assert listing.classes == ["Robin", "robin"]
    for finding in ["row 3", "not used: site", "'Robin' and 'robin'"]:
        assert finding in listing.note


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "no header row"),
        ("gone,robin\n", "no header row"),
        ("path,site,kind\na/1.jpg,x,u\na/2.jpg,y,v", "'site' or 'kind' could be the label"),
        ("path,label\n", "no row with"),
        ("path,class,species\na/1.jpg,Aves,robin", "'class' or 'species' could be the label"),
        ("path,label\na/1.jpg,Gull, herring", "row 2: it has more cells"),
        ('path,label\na/1.jpg,"gull\na/2.jpg,tern\n', "row 2: .*unclosed quote"),
        ('path,label,note\na/1.jpg,gull,"5 cm\na/2.jpg,tern,\n', "row 2: .*unclosed quote"),
        (CLEAN * 9 + "a/1.jpg,\x1b[2Jgull", "control character"),
        ("path,label,split\n\na/1.jpg,gull,1", "row 3: the split is '1'"),
        ("path,label,split\na/1.jpg,gull,", "the split is ''"),
        ("path,label,x0,y0\na/1.jpg,gull,1,2", "part of a box"),
        ("path,label,x0,y0,x1,y1\na/1.jpg,gull,1,2,nan,4", "four numbers"),
        ("path;label;x0;y0;x1;y1\na/1.jpg;gull;1;2;1.300;4", "thousands"),
        ("path|label|x0|y0|x1|y1\na/1.jpg|gull|1.100|2|1.300|4", "thousands"),
        ("path,label,x0,y0,x1,y1\na/1.jpg,gull,50,50,20,20", "bottom right"),
        ("path,label,x0,y0,x1,y1\na/1.jpg,gull,0.1,0.1,0.9,1", "fractions"),
    ],
)
def test_what_is_doubtful_is_refused(table, text, complaint):
    with pytest.raises(DataError, match=rf"labels\.csv.*{complaint}"):
        load(table(text))


def write_workbook(path, *sheets):
    """Write the least that is an OpenDocument spreadsheet."""

    def cell(value):
        kind = "string-value" if isinstance(value, str) else "value"
        return f'<table:table-cell office:{kind}="{value}"/>'

    def rows(sheet):
        return "".join(f"<table:table-row>{''.join(map(cell, r))}</table:table-row>" for r in sheet)

    tables = (
        f'<table:table table:name="{i}">{rows(s)}</table:table>' for i, s in enumerate(sheets)
    )
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f"<document>{''.join(tables)}</document>")


def test_a_workbooks_corner_may_have_three_decimals(tree):
    path = tree("1.jpg") / "labels.ods"
    header = ["path", "label", "x0", "y0", "x1", "y1"]
    write_workbook(path, [header, ["1.jpg", "a", 12.345, 2, 30, 40]])
    assert load(path).examples[0].box == (12.345, 2, 30, 40)


def test_a_workbook(tree):
    path = tree("1.jpg", "2.jpg") / "labels.ods"
    sheet = [["Survey"], ["Path", "Label"], ["1.jpg", 7], ["2.jpg", "007"]]
    write_workbook(path, [["Read me"]], sheet)
    assert [example.label for example in load(path).examples] == ["7", "007"]
    write_workbook(path, sheet, sheet)
    with pytest.raises(DataError, match="holds 2 tables"):
        load(path)
    path.write_bytes(b"damaged")
    with pytest.raises(DataError, match=r"Cannot read .*labels\.ods"):
        load(path)
