"""The directory layouts in which labeling tools export a YOLO dataset."""

from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from earedge.errors import EarEdgeError
from earedge.media.images import list_files
from earedge.system.files import read_text

CONFIG_FILE_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "obj.data", "classes.txt")
SPLIT_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test",)}
NON_SPLIT_KEYS = {
    "path",
    "names",
    "nc",
    "classes",
    "backup",
    "download",
    "kpt_shape",
    "kpt_names",
    "flip_idx",
    "channels",
    "roboflow",
}


@dataclass(frozen=True)
class Layout:
    config_path: Path
    class_names: list[str]
    keypoint_value_count: int  # values after each box
    split_sources: dict[str, list[str]]  # image directories or list files, by split
    root: str = ""

    @classmethod
    def read(cls, path: Path) -> "Layout":
        """Load a layout. `path` is one of `CONFIG_FILE_NAMES`, another YAML file, or a directory that holds one."""
        if path.is_dir():
            known = [path / name for name in CONFIG_FILE_NAMES]
            candidates = [entry for entry in known if entry.is_file()][:1] or sorted(path.glob("*.y*ml"))
            if len(candidates) != 1:
                raise EarEdgeError(
                    f"{path}: no description of a YOLO dataset; tried {', '.join(map(str, known))}"
                )
            path = candidates[0]
        if path.suffix.lower() == ".zip":
            raise EarEdgeError(f"{path}: extract the archive, and pass its directory")
        settings = {key.lower(): value for key, value in _read_settings(path).items()}
        split_sources = {
            _normalize_split_name(key): [
                str(entry) for entry in (value if isinstance(value, list) else [value])
            ]
            for key, value in settings.items()
            if key not in NON_SPLIT_KEYS
            and value
            and value not in ("null", "~")
            and not isinstance(value, dict)
        }
        return cls(
            path,
            _parse_class_names(settings, path),
            _count_keypoint_values(settings, path),
            split_sources,
            str(settings.get("path", "")),
        )

    def list_images(self, split: str) -> list[Path]:
        paths = []
        config_directory = self.config_path.parent
        root = self.root.replace("\\", "/")
        # ultralytics resolves a relative `path` against its datasets directory.
        bases = [
            config_directory / root,
            config_directory,
            config_directory / "datasets" / root,
            config_directory.parent / "datasets" / root,
            config_directory / Path(root).name,
        ]
        for source in self.split_sources.get(split, []):
            path = self._resolve_path(source, bases)
            if path.is_dir():
                paths += list_files(path)
            else:
                paths += [self._resolve_path(line, [path.parent, *bases]) for line in _read_lines(path)]
        return paths

    def _resolve_path(self, declared_path: str, bases: list[Path]) -> Path:
        """Return the first existing candidate for `declared_path` under `bases`.

        Tools write paths relative to another root: `../` (Roboflow), `data/` (CVAT), or another machine's.
        """
        parts = PurePosixPath(declared_path.replace("\\", "/")).parts
        suffixes = [parts[start:] for start in range(1, len(parts) - 1)] or [parts[1:]] * (
            parts[:1] in (("..",), ("data",))
        )
        candidates = [base.joinpath(*parts) for base in bases] + [
            base.joinpath(*suffix) for suffix in suffixes for base in bases[:2]
        ]
        if parts[:1] == ("..",):  # the parent directory may hold another export, so try it later
            candidates.insert(0, self.config_path.parent.joinpath(*parts[1:]))
        for path in candidates:
            if path.exists():
                return path
        raise EarEdgeError(
            f"{self.config_path}: cannot find `{declared_path}`; tried {', '.join(map(str, dict.fromkeys(candidates)))}"
        )


def list_label_paths(image_path: Path) -> list[Path]:
    """Return the candidate label files: under `labels` instead of the last `images`, or beside the image."""
    sibling = image_path.with_suffix(".txt")
    parts = list(sibling.parts)
    for index in reversed(range(len(parts) - 1)):
        if parts[index].lower() == "images":
            return [Path(*parts[:index], name, *parts[index + 1 :]) for name in ("labels", "Labels")] + [
                sibling
            ]
    return [sibling]


def _read_settings(path: Path) -> dict[str, Any]:
    if path.suffix == ".txt":  # Label Studio's list of classes
        return {"names": _read_lines(path), "train": "images"}
    if path.suffix == ".data":  # CVAT's YOLO 1.1
        settings: dict[str, Any] = {
            key.strip(): value.strip()
            for key, _, value in (line.partition("=") for line in _read_lines(path))
        }
        return settings | {
            "names": _read_lines(path.with_name(Path(settings.get("names") or "obj.names").name))
        }
    try:
        # BaseLoader keeps every scalar as text, so a class called "no" or "007" keeps its name.
        loaded = yaml.load(read_text(path), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise EarEdgeError(f"{path}: not valid YAML: {' '.join(str(error).split())}") from None
    return loaded if isinstance(loaded, dict) else {}


def _read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def _normalize_split_name(key: str) -> str:
    return next((split for split, names in SPLIT_NAMES.items() if key in names), key)


def _parse_class_names(settings: dict[str, Any], path: Path) -> list[str]:
    names, count = settings.get("names"), str(settings.get("nc"))
    if names is None and count.isdecimal() and 0 < int(count) <= 10_000:
        return [f"class_{number}" for number in range(int(count))]
    if not names or not isinstance(names, list | dict):
        raise EarEdgeError(f"{path}: needs `names`, the list of classes")
    if isinstance(names, dict) and set(names) != {str(index) for index in range(len(names))}:
        raise EarEdgeError(f"{path}: `names` must be numbered 0 to {len(names) - 1}")
    return names if isinstance(names, list) else [names[str(index)] for index in range(len(names))]


def _count_keypoint_values(settings: dict[str, Any], path: Path) -> int:
    try:
        points, dimensions = map(int, settings.get("kpt_shape", (0, 0)))
    except (TypeError, ValueError):
        raise EarEdgeError(f"{path}: `kpt_shape` must be two integers, such as [55, 3]") from None
    return points * dimensions
