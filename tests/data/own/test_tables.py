"""Label tables as tools export them."""

import json
import warnings

import pytest

from sdkt_plugin.base.errors import SdktError, SdktWarning
from sdkt_plugin.data.own import label_table
from sdkt_plugin.data.own.columns import TableOptions
from sdkt_plugin.data.own.labelled import read_labelled

pytestmark = pytest.mark.filterwarnings("error::sdkt_plugin.base.errors.SdktWarning")

ROWS = [("007", "cat"), ("8", "dog"), ("9", "cat"), ("x y", "dog")]
EXPECTED = [(f"images/{name}.png", label) for name, label in ROWS]


@pytest.fixture
def read(make, tmp_path):
    make.folder(tmp_path, {path: make.png(0) for path, _ in EXPECTED})

    def read(content, name="labels.csv", **options):
        make.folder(tmp_path, {name: content.encode() if isinstance(content, str) else content})
        images = read_labelled(tmp_path / name, TableOptions(**options))
        read.groups = [image.group for image in images]
        return [(image.path.relative_to(tmp_path).as_posix(), image.label) for image in images]

    return read


def table(header, row, labels=None):
    values = [
        {"id": name, "label": label, "n": n, "cat": int(label == "cat"), "dog": int(label == "dog")}
        for n, (name, label) in enumerate(ROWS)
    ]
    for each, label in zip(values, labels or (), strict=False):
        each["label"] = label
    return header + "\n" * bool(header) + "".join(row.format(**each) + "\n" for each in values)


RECORDS = [{"file_name": path, "label": label, "size": [1, 2]} for path, label in EXPECTED]
CLEAR = {
    "names beside images/": table("filename,label", "{id}.png,{label}"),
    "ids": table("image,label", "{id},{label}"),
    "ids that a spreadsheet made numbers": table("id,label", "{id},{label}").replace("007", "7.0"),
    "another case": table("file,label", "{id}.PNG,{label}"),
    "another machine's paths": table("path,label", "C:\\data\\images\\{id}.png,{label}"),
    "unknown headings": table("Bild;Tier", "{id}.png;{label}"),
    "unknown headings over ids": table("Tier,Bild", "{label},{id}"),
    "an id that counts rows": table("id,scan,dx,age", "{n},{id},{label},4{n}"),
    "pandas's index": table(",photo,animal", "{n},{id}.png,{label}"),
    "no header": table("", "images/{id}.png,{label}"),
    "no header, the label first": table("", "{label}\t{id}"),
    "a list with spaces": table("", "images/{id}.png {label}"),
    "one-hot": table("filename, cat, dog", "{id}.png, {cat}, {dog}"),
    "one-hot floats, with an unused class": table("image,cat,dog,owl", "{id},{cat}.0,{dog}.0,0.0"),
    "one-hot beside other columns": table("image,age,cat,dog", "{id},4{n},{cat},{dog}"),
    "headings with spaces": table("Image Name,Defect Class", "{id},{label}"),
    "notes that sound like splits": table("id,label,a,b", "{id},{label},dev{n},good for training"),
    "Label Studio": table("id,image,choice,time", "{n},/data/upload/1/0a1b2c3d-{id}.png,{label},7"),
    "JSON Lines": "".join(json.dumps(record) + "\r\n" for record in RECORDS),
    "a JSON list": json.dumps([r | {"label": [r["label"]]} for r in RECORDS], indent=1),
}


@pytest.mark.parametrize("content", CLEAR.values(), ids=CLEAR)
def test_a_clear_table_is_read(read, content):
    assert read(content) == EXPECTED


def test_parquet_is_read(read, tmp_path):
    from pyarrow import Table, parquet

    parquet.write_table(Table.from_pylist(RECORDS), tmp_path / "made")
    assert read((tmp_path / "made").read_bytes(), "metadata.parquet") == EXPECTED


AMBIGUOUS = {
    "--label-column": (table("file,colour,kind", "{id},red,{label}"), {"label_column": "Kind"}),
    "--label-column, from '2', '3'": (table("", "{id}.png,red,{label}"), {"label_column": 3}),
    "'lesion', 'site'": (
        table("image,lesion,site", "{id},{label},arm"),
        {"label_column": "lesion"},
    ),
    "--encoding cp1251": (
        table("path,label,note", "{id},{label},кошка").encode("cp1251"),
        {"encoding": "cp1251"},
    ),
    "name its encoding": (CLEAR["ids"].encode("utf-16-le"), {"encoding": "utf-16-le"}),
    "--split-column none": (table("path,label,split", "{id},{label},{n}"), {"split_column": None}),
}


@pytest.mark.parametrize(("option", "case"), AMBIGUOUS.items(), ids=AMBIGUOUS)
def test_an_ambiguous_table_names_the_option_that_settles_it(read, option, case):
    with pytest.raises(SdktError, match=option):
        read(case[0])
    assert read(case[0], **case[1]) == EXPECTED


def test_images_elsewhere_need_their_root_and_the_error_is_short(read, tmp_path):
    many = CLEAR["ids"] + "".join(f"gone{n},cat\n" for n in range(500))
    with pytest.raises(SdktError, match=r"none of the 504 images.*--image-root") as error:
        read(many, "tables/labels.csv")
    assert len(str(error.value).replace(str(tmp_path), "")) < 200
    assert read(CLEAR["ids"], "tables/labels.csv", image_root=str(tmp_path / "images")) == EXPECTED


def test_a_name_in_two_folders_is_never_guessed(read, make, tmp_path):
    make.folder(tmp_path, {"masks/8.png": make.png(1), "test/9.png": make.png(1)})
    assert read(CLEAR["ids"]) == EXPECTED
    make.folder(tmp_path, {"older/8.png": make.png(1)})
    with pytest.raises(SdktError, match=r"'8' may be any of .*images.*older.*--image-root"):
        read(CLEAR["ids"])


def test_a_missing_file_is_not_replaced_by_a_namesake(read, make, tmp_path):
    make.folder(tmp_path, {"a.png": make.png(0), "b.png": make.png(1)})
    found = read("path,label\na.png,cat\nb.png,dog\n8.png,dog\nother/9.png,cat\n")
    assert [path for path, _ in found] == ["a.png", "b.png", "8.png", "other/9.png"]


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        (["1", "0", "1.0", "0.00"], ["1", "0", "1", "0"]),
        (["1.0", "0.0", "1.0", "0.0"], ["1.0", "0.0", "1.0", "0.0"]),
        (["1.1", "1.10", "none", "na"], ["1.1", "1.10", "none", "na"]),
        (["a", "NA", "", "b"], ["a", "b"]),
        (["1", "None", "NaN", "2"], ["1", "2"]),
    ],
)
def test_numbers_and_gaps_among_the_labels(read, written, labels):
    with warnings.catch_warnings(record=True, action="always") as said:
        assert [label for _, label in read(table("id,label", "{id},{label}", written))] == labels
    assert ["2 rows" in str(w.message) for w in said] == [True] * (len(labels) < 4)


def test_na_can_be_a_class(read):
    content = table("id,label", "{id},{label}", ["NA", "EU"] * 2)
    assert [label for _, label in read(content, missing_labels=())] == ["NA", "EU"] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("labels", [("þýðing", "æði"), ("é±§¶÷€™x", "ção"), ("à", "Öl")])
def test_the_released_encodings_keep_reading(read, encoding, labels):
    if encoding == "cp1252" and "€" in labels[0]:
        labels = ("5 €", "½")
    content = table("id,label", "{id},{label}", labels * 2).encode(encoding)
    assert [label for _, label in read(content)] == [*labels * 2]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1251", ("да", "нет")),
        ("cp1253", ("γάτα", "σκύλος")),
        ("gbk", ("猫", "狗")),
        ("shift_jis", ("ねこ", "いぬ")),
    ],
)
def test_another_script_is_never_garbled(read, encoding, labels):
    content = table("id,label", "{id},{label}", labels * 2).encode(encoding)
    with pytest.raises(SdktError, match="--encoding"):
        read(content)
    assert [label for _, label in read(content, encoding=encoding)] == [*labels * 2]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (table("image,cat,dog", "{id},1,{dog}"), {}, "line 3, marks cat, dog"),
        (table("image,label", "{id},\"['a', 'b']\""), {}, "line 2, has the labels"),
        (CLEAR["ids"], {"label_column": "lable"}, "no column 'lable'.*did you mean 'label'"),
        (CLEAR["ids"], {"encoding": "klingon"}, "check --encoding"),
        (CLEAR["ids"], {"image_root": "nowhere"}, "no folder nowhere"),
        ('{"file": "8.png", "label": "a"}\n{"file"\n', {}, "from line 2, is not JSON"),
        ('{"a": ' + "[" * 100_000, {}, "is not JSON"),
        (table("id,label,set", "{id},{label},test"), {}, "has no training part"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, content, options, message):
    with pytest.raises(SdktError, match=message):
        read(content, **options)


def test_an_oversize_table_is_refused_unread(read, monkeypatch):
    monkeypatch.setattr(label_table, "MAX_TABLE_BYTES", 10)
    with pytest.raises(SdktError, match="larger than a table's limit"):
        read(CLEAR["ids"])


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("split", ["train", "train", "val", "test"]),
        ("Usage", ["Training", "Training", "PublicTest", "PrivateTest"]),
        ("test", ["0", "0", "1", "1"]),
        ("is_valid", ["False", "False", "True", "True"]),
    ],
)
def test_only_the_training_rows_are_fitted_on(read, heading, values):
    rows = [f"{name},{label},{value}" for (name, label), value in zip(ROWS, values, strict=True)]
    with pytest.warns(SdktWarning, match="fitting on the training part, and not on 2 images"):
        assert read("\n".join([f"id,label,{heading}", *rows])) == EXPECTED[:2]


def test_a_known_group_is_used_and_a_likely_one_is_named(read, make, tmp_path):
    make.folder(tmp_path, {f"images/p{n}.png": make.png(0) for n in range(12)})
    rows = "".join(f"L{n // 3},p{n},{'ab'[n // 3 % 2]},{n % 5}\n" for n in range(12))
    lesions = [f"L{n // 3}" for n in range(12)]
    read("lesion_id,image_id,dx,age\n" + rows)
    assert read.groups == lesions
    with pytest.warns(SdktWarning, match="'mole' of .* looks like a group.*--group-column"):
        read("mole,image_id,dx,age\n" + rows)
    read("mole,image_id,dx,age\n" + rows, group_column="mole")
    assert read.groups == lesions
    read("lesion_id,image_id,dx,age\n" + rows, group_column="none")
    assert read.groups == [None] * 12


def test_row_numbers_never_stand_in_for_missing_files(read, make, tmp_path):
    make.folder(tmp_path, {f"images/{n}.png": make.png(0) for n in range(4)})
    with pytest.raises(SdktError, match="none of the 4 images"):
        read(table("id,filename,label", "{n},{id}.jpg,{label}"))


def test_a_first_row_whose_file_is_missing_is_no_header(read):
    assert read("gone,dog\n" + table("", "{id},{label}")) == [("gone", "dog"), *EXPECTED]
