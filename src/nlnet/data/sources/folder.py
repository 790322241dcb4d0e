"""A folder for each class, with or without train/, val/ and test/ above them."""

import logging
import re
import unicodedata
from pathlib import Path

from nlnet.data.samples import Catalog, Sample, labels_of, sorted_labels
from nlnet.data.sources.disk import has_video_suffix, walk_videos
from nlnet.errors import InputError
from nlnet.options.schema import DataOptions

log = logging.getLogger(__name__)

SPLIT_OF_FOLDER = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
# These are only stopped at, never used. Other common languages say "test" as English does.
FOREIGN_SPLITS = {
    **dict.fromkeys(
        ["entrenamiento", "treino", "训练", "训练集", "学習", "학습", "обучение"], "train"
    ),
    **dict.fromkeys(
        ["validación", "validação", "验证", "验证集", "検証", "검증", "валидация"], "val"
    ),
    **dict.fromkeys(["prueba", "teste", "测试", "测试集", "テスト", "테스트", "тест"], "test"),
}
FOLD = re.compile(
    r"(k|cv|test|val)?[\W_]?(fold|split)s?[\W_]*(id|idx|index|no|num(ber)?|\d+)?", re.I
)
WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # in train_256, val-videos or TestSet


def read_folder(data: DataOptions, root: Path) -> Catalog:
    on_disk = dict(walk_videos(root))
    if not on_disk:
        raise InputError(
            f"There are no videos under data.root={root}. "
            "Set it to a folder that holds <class>/<video> or train/<class>/<video>."
        )
    names = sorted(on_disk)
    split_folders = _split_folders(root, names)
    catalog = Catalog(root, [], {}, undivided=not split_folders)
    if catalog.undivided:
        _check_not_splits(root, names)
        split_folders = {"train": ""}
    elif outside := [name for name in names if not name.startswith((*split_folders.values(),))]:
        _announce_ignored(root, outside, "outside " + " and ".join(split_folders.values()))

    for split, prefix in split_folders.items():
        unlabelled = []
        for name in names:
            if name.startswith(prefix):
                label, slash, _ = name[len(prefix) :].partition("/")
                if slash:
                    # macOS and Linux spell accented names differently.
                    video = Sample(name, unicodedata.normalize("NFC", label))
                    catalog.add(split, video, on_disk=on_disk[name])
                else:
                    unlabelled.append(name)
        # Competitions ship an unlabelled test/ beside the labelled splits.
        if not catalog.listed(split) and (split != "test" or len(split_folders) == 1):
            if not has_video_suffix(unlabelled[0]):
                raise InputError(
                    f"{root / unlabelled[0]} holds loose images. If it is a class, give the frames "
                    "of each video a folder in it, as <class>/<video>/0001.jpg. If it is one "
                    "video, move it into <class>/, or give its label with data=list."
                )
            raise InputError(
                f"The videos in {root / prefix}, such as {unlabelled[0]}, are in no class folder. "
                "Move each into <class>/, or give their labels with data=list."
            )
        if unlabelled:
            _announce_ignored(root, unlabelled, "in no class folder, or are loose frames in one")

    videos = (video for split in split_folders for video in catalog.listed(split))
    catalog.class_names = sorted_labels(labels_of(videos))
    return catalog


def _split_folders(root: Path, names: list[str]) -> dict[str, str]:
    """Each split's folder, as "Train/", or nothing if the top folders are classes."""
    tops = sorted({name.partition("/")[0] for name in names if "/" in name})
    folders: dict[str, str] = {}
    for top in tops:
        if split := SPLIT_OF_FOLDER.get(top.lower()):
            if split in folders:
                raise InputError(
                    f"Both {folders[split]} and {top}/ in data.root={root} could be the {split} "
                    "split. Rename or merge them."
                )
            folders[split] = f"{top}/"

    if len(folders) == 1 and len(tops) > 1:
        # A lone train/ among other folders may be the class of trains.
        (folder,) = folders.values()
        if any(name.startswith(folder) and name.count("/") > 1 for name in names):
            other = next(top for top in tops if f"{top}/" != folder)
            raise InputError(
                f"In data.root={root}, {folder} could be a split or a class like {other}/. "
                f"If it is a split, name the others train/, val/ or test/, or set "
                f"data.root={root / folder}. If it is a class, rename it."
            )
        return {}
    return folders


def _check_not_splits(root: Path, names: list[str]) -> None:
    """Otherwise train_set/<class>/ and test_set/<class>/ would pass for two classes."""
    folders: dict[str, str] = {}
    tops = sorted({name.partition("/")[0] for name in names if name.count("/") > 1})
    folds = [f"{top}/" for top in tops if FOLD.fullmatch(top)]
    if len(folds) > max(len(tops) / 2, 1):
        raise InputError(
            f"In data.root={root}, {' and '.join(folds[:2])} look like folds, not classes. Give "
            "the labels with data=list, and name a column of the folds in data.group."
        )
    for top in tops:
        whole = unicodedata.normalize("NFC", top.lower())
        if (split := FOREIGN_SPLITS.get(whole)) and len(tops) <= 3:  # of more, it is a class
            raise InputError(
                f"In data.root={root}, {top}/ looks like a split, not a class. If it is one, name "
                f"it {split}/, and the other splits in English too. If it is a class, rename it "
                "or give the labels with data=list."
            )
        words = [whole, *WORD.findall(top)]
        splits = ((SPLIT_OF_FOLDER | FOREIGN_SPLITS).get(word.lower()) for word in words)
        if split := next(filter(None, splits), None):
            folders.setdefault(split, f"{top}/")
    if len(folders) > 1:
        raise InputError(
            f"In data.root={root}, {' and '.join(folders.values())} look like splits, not classes. "
            f"If they are splits, name them {' and '.join(f'{split}/' for split in folders)}. "
            "If they are classes, rename them or give the labels with data=list."
        )


def _announce_ignored(root: Path, names: list[str], where: str) -> None:
    log.warning("Ignoring %d videos that are %s, such as %s.", len(names), where, root / names[0])
