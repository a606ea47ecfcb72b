import pytest
from conftest import noise

from cliplab.data.datasets import load_dataset, load_train_and_test
from cliplab.errors import InputError


def make(root, *folders):
    """One picture in each folder. "x/*" stands for x/cat and x/dog."""
    paths = sorted({folder.replace("*", name) for folder in folders for name in ("cat", "dog")})
    for seed, path in enumerate(paths):
        (root / path).mkdir(parents=True, exist_ok=True)
        noise(seed).save(root / path / "0.png")
    return str(root)


@pytest.mark.parametrize(
    "train, test, others",
    [
        ("seg_train", "seg_test", []),
        ("seg_train/seg_train", "seg_test/seg_test", ["seg_pred/seg_pred"]),
        ("train_set", "test_set", []),
        ("trainset", "testset", []),
        ("training_data", "validation_data", []),
        ("Train Images", "Test Images", []),
        ("TrainImages", "ValImages", []),
        ("train2017", "val2017", ["test2017"]),
        ("train/images", "test/images", []),
        ("archive/train", "archive/test", []),
        ("train", "test", ["val/*", "train2/*", "test_hard/*"]),
        ("train", "val", ["test"]),
    ],
)
def test_split_folders_are_found_by_their_names(tmp_path, train, test, others):
    root = make(tmp_path, f"{train}/*", f"{test}/*", *others)
    for found, folder in zip(load_train_and_test(root), (train, test), strict=True):
        assert found.classes == ["cat", "dog"]
        assert found.images == [tmp_path / folder / name / "0.png" for name in found.classes]


@pytest.mark.parametrize(
    "folders, classes",
    [
        (["bus", "train"], ["bus", "train"]),
        (["bus", "test", "train"], ["bus", "test", "train"]),
        (["bullet_train", "test_tube"], ["bullet train", "test tube"]),
        (["bullet_train/red", "test_tube/full"], ["bullet train", "test tube"]),
        (["bullet_train/*", "bus/*", "test_tube/*"], ["bullet train", "bus", "test tube"]),
        (["bus", "train", "train/steam"], ["bus", "train"]),
    ],
)
def test_classes_named_like_splits_stay_classes(tmp_path, folders, classes):
    assert load_dataset(make(tmp_path, *folders)).classes == classes


def test_a_class_called_train_stays_a_class_within_a_split(tmp_path):
    root = make(tmp_path, "train/bus", "train/train", "test/train")
    assert load_dataset(root).labels == [1]


@pytest.mark.parametrize(
    "folders, cause",
    [
        (["seg_train/*", "seg_test"], "no test folder"),
        (["seg_train/*", "seg_pred"], "no test folder"),
        (["train", "test"], "may be splits or classes"),
        (["train_augmented/*", "test_clean/*"], "may be splits or classes"),
        (["train2014/*", "train2017/*", "val2017/*"], "several training or test folders"),
    ],
)
def test_doubtful_splits_are_refused_with_the_cause(tmp_path, folders, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(make(tmp_path, *folders))
