import numpy as np
import pytest

from earedge import EarEdgeError
from earedge.datasets.ibug import read_points
from earedge.datasets.yolo import YoloDataset
from tests.devices.trees import write_tree
from tests.synthetic import save_boxes

POINTS = "version: 1\nn_points: 55\n{\n" + "".join(f"{k + 1} {2 * k + 1}.5\n" for k in range(55)) + "}\n"
EDITOR_VARIANTS = [
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: "\n" + text.replace("\n", " \n\n"),
    lambda text: "# made on Monday\n" + text.rstrip(),
]


@pytest.fixture
def data_yaml(tmp_path):
    return save_boxes(tmp_path, count=1)


def read_boxes(data_yaml, label):
    (data_yaml.parent / "labels/val/0.txt").write_bytes(label.encode())
    return YoloDataset(data_yaml).list_split("val")[0].normalized_xyxy


@pytest.mark.parametrize("transform", EDITOR_VARIANTS)
def test_readers_accept_bom_crlf_blank_lines_and_comments(data_yaml, transform):
    data_yaml.write_bytes(transform(data_yaml.read_text()).encode())
    np.testing.assert_allclose(
        read_boxes(data_yaml, transform("0\t0.5  0.5 0.2 0.4\n")), [[0.4, 0.3, 0.6, 0.7]]
    )
    (data_yaml.parent / "a.pts").write_bytes(transform(POINTS).encode())
    assert read_points(data_yaml.parent / "a.pts")[[0, -1]].tolist() == [[0, 0.5], [54, 108.5]]


def test_polygon_label_becomes_its_bounding_box(data_yaml):
    np.testing.assert_allclose(read_boxes(data_yaml, "0 0.1 0.2 0.5 0.3 0.2 0.9"), [[0.1, 0.2, 0.5, 0.9]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 320 240 50 80", "not pixels"),
        ("3 0.5 0.5 0.1 0.1", "class 3"),
        ("0 0,5 0,5 0,1 0,1", "expected"),
        ("0 0.5 0.5 0.1", "expected"),
        ("0 0.5 0.5 0 0.1", "no area"),
        ("0 0.5 0.5 0.1 0.1 0.5 0.5 2", "kpt_shape"),
    ],
)
def test_invalid_label_error_names_file_and_line(data_yaml, line, cause):
    with pytest.raises(EarEdgeError, match=rf"0\.txt, line 2: .*{cause}"):
        read_boxes(data_yaml, f"0 0.5 0.5 0.1 0.1\n{line}\n")


BOX = "0 0.5 0.5 0.2 0.4"
EXPORTS = {
    "Roboflow": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        "nc: 1\nnames: [no]\nroboflow:\n  version: 1",
        "valid/images/a.jpg": "",
        "valid/labels/a.txt": BOX,
    },
    "Roboflow pose": {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nkpt_shape: [2, 3]\nflip_idx: [0, 1]\nnames: [no]",
        "valid/images/a.jpg": "",
        "valid/labels/a.txt": f"{BOX} 0.5 0.4 2 0 0 0",
    },
    "one keypoint": {
        "data.yaml": "val: images\nkpt_shape: [1, 2]\nnames: [no]",
        "images/a.jpg": "",
        "labels/a.txt": f"{BOX} 0.5 0.4",
    },
    "CVAT": {
        "data.yaml": "path: .\nTrain: Train.txt\nnames:\n  0: no",
        "Train.txt": "data/images/Train/a b.jpg",
        "images/Train/a b.jpg": "",
        "labels/Train/a b.txt": f"{BOX} 17",
    },
    "CVAT 1.1": {
        "obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/",
        "obj.names": "no",
        "train.txt": "data/obj_train_data/a.jpg",
        "obj_train_data/a.jpg": "",
        "obj_train_data/a.txt": BOX,
    },
    "Label Studio": {
        "classes.txt": "no\n",
        "notes.json": "{}",
        "images/1f-a.jpg": "",
        "labels/1f-a.txt": BOX,
    },
    "ultralytics": {
        "ears.yaml": "path: ears # below datasets\ntrain: images/train\nval: images/val\ntest:\nnames:\n  0: no",
        "datasets/ears/images/val/a.jpg": "",
        "datasets/ears/labels/val/a.txt": BOX,
    },
    "another machine": {
        "data.yaml": "path: /content/ears\ntrain: x\nval: C:\\Users\\me\\ears\\images\\val\nnames: [no]",
        "images/val/a.jpg": "",
        "labels/val/a.txt": BOX,
    },
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_dataset_reads_each_labeling_tool_export(tmp_path, tool):
    dataset = YoloDataset(write_tree(tmp_path / "images", EXPORTS[tool]))
    (file,) = dataset.list_split("val")
    assert dataset.class_names == ["no"]
    np.testing.assert_allclose(file.normalized_xyxy, [[0.4, 0.3, 0.6, 0.7]])


@pytest.mark.parametrize(
    ("missing", "tried"),
    [
        ("valid/images/a.jpg", "valid/images"),
        ("valid/labels/a.txt", "valid/labels/a.txt"),
        ("data.yaml", "classes.txt"),
    ],
)
def test_missing_file_error_lists_candidate_paths(tmp_path, missing, tried):
    write_tree(tmp_path, {name: text for name, text in EXPORTS["Roboflow"].items() if name != missing})
    with pytest.raises(EarEdgeError, match=f"tried .*{tmp_path / tried}"):
        YoloDataset(tmp_path).list_split("val")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs `names`"),
        ("names: [ear", "not valid YAML"),
        ("names: [ear]", "no `val`"),
        ("names: {1: ear}", "numbered"),
    ],
)
def test_dataset_rejects_invalid_yaml(data_yaml, text, cause):
    data_yaml.write_text(text)
    with pytest.raises(EarEdgeError, match=cause):
        YoloDataset(data_yaml).list_split("val")


@pytest.mark.parametrize(
    ("text", "cause"),
    [(POINTS.replace("3 5.5\n", ""), "found 54"), (POINTS.replace("3 5.5", "3 5,5"), "line 6")],
    ids=range(2),
)
def test_read_points_rejects_invalid_file(tmp_path, text, cause):
    (tmp_path / "a.pts").write_text(text)
    with pytest.raises(EarEdgeError, match=cause):
        read_points(tmp_path / "a.pts")
