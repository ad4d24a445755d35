"""`bench --data`: the detector's accuracy on a labeled dataset, for one backend and precision."""

from pathlib import Path
from typing import Any

from earedge.datasets.yolo import DetectionFile, YoloDataset
from earedge.evaluation.detection import evaluate_detector
from earedge.recognizer import Recognizer


def list_evaluation_files(dataset_path: Path) -> list[DetectionFile]:
    """Return the test split of a YOLO dataset, or its val split if it has no test split."""
    dataset = YoloDataset(dataset_path)
    return dataset.list_split("test" if dataset.has_split("test") else "val")


def measure_accuracy(settings: dict[str, Any], dataset_path: str) -> dict[str, float]:
    """Return AP50, recall and precision in percent. `settings` are the arguments of `Recognizer`."""
    samples = (file.load() for file in list_evaluation_files(Path(dataset_path)))
    scores = evaluate_detector(Recognizer(**settings).pipeline.localizer.detector, samples)
    return {"AP50": 100 * scores.ap50, "recall": 100 * scores.recall, "precision": 100 * scores.precision}
