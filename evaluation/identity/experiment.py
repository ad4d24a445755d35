"""Evaluate one protocol with the default method or the MDFNet paper's. Ears are localized once."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import cv2
import numpy as np

from earedge.arrays import Image
from earedge.detection.ear_localizer import AlignedDetection
from earedge.detection.normalization import Normalizer
from earedge.evaluation.identity import paper
from earedge.evaluation.identity.metrics import Trials, compute_rank_accuracy, summarize_trials
from earedge.evaluation.identity.prealigned import build_prealigned_scorer
from earedge.evaluation.identity.probes import Probe, ProbeSet, Stages, extract_probe
from earedge.evaluation.identity.protocols import Protocol, Split
from earedge.evaluation.identity.trials import Scorer, build_template_scorer, run_split
from earedge.media.images import load_readable, read_image
from earedge.system.progress import Progress

BLANK_IMAGE = np.zeros((180, 50, 3), np.uint8)  # replaces an unreadable image, which then counts as a miss


@dataclass(frozen=True)
class ExperimentResult:
    closed_set: Trials
    open_set: Trials
    summary: dict[str, Any]
    has_threshold: bool  # the bundle's decision threshold applies to the scores


class Experiment:
    def __init__(self, stages: Stages, protocol: Protocol, progress: Progress, *, for_paper: bool) -> None:
        self._stages, self._protocol = stages, protocol
        self._person_ids = np.array([sample.person for sample in protocol.samples])
        self._crops: dict[str, list[Image]] = defaultdict(list)
        probes: list[Probe] = []
        for sample in progress(protocol.samples, "Localizing ears"):
            image = next(load_readable([sample.path], read_image), BLANK_IMAGE)
            if protocol.is_aligned:
                crops = self._crops["prealigned"]
                crops.append(_resize_gray(image, (crops[0] if crops else image).shape[1::-1]))
                continue
            detection = stages.localizer.find_best_ear(image, is_crop=sample.is_crop)
            probes.append(extract_probe(stages, detection))
            for alignment in get_args(paper.Alignment) if for_paper else ():
                self._crops[alignment].append(
                    self._crop_for_paper(image, detection, alignment, is_crop=sample.is_crop)
                )
        self._probes = ProbeSet.from_probes(probes) if probes else None
        self._paper = paper.PaperMethod(
            lambda alignment: self._crops["prealigned" if protocol.is_aligned else alignment]
        )

    def run_default_method(self, target_fpir: float) -> ExperimentResult:
        if self._probes is None:
            return self._evaluate_scorer(
                build_prealigned_scorer(
                    self._stages.extractor.network, self._paper, self._crops["prealigned"]
                )
            )
        return self._evaluate_scorer(
            build_template_scorer(self._probes.templates, self._stages.parameters.gate, target_fpir),
            has_threshold=True,
        )

    def run_paper_method(self, config: paper.PaperConfig) -> ExperimentResult:
        return self._evaluate_scorer(partial(self._paper.score, config))

    def run_paper_experiments(self) -> Iterator[dict[str, Any]]:
        for name, config in paper.EXPERIMENTS.items():
            if config.alignment == "pca" or not self._protocol.is_aligned:
                rank1 = compute_rank_accuracy(
                    self._run_splits(self._protocol.closed_set, partial(self._paper.score, config)), 1
                )
                yield {"setting": name, "rank1": round(rank1, 2), "ms": round(self._paper.ms_per_image, 2)}

    def _run_splits(self, splits: list[Split], scorer: Scorer, quality: ProbeSet | None = None) -> Trials:
        return Trials.concatenate([run_split(self._person_ids, split, scorer, quality) for split in splits])

    def _evaluate_scorer(self, scorer: Scorer, *, has_threshold: bool = False) -> ExperimentResult:
        # As in the paper, ranks include every image. The open-set trials apply the quality checks.
        closed_set, open_set = (
            self._run_splits(self._protocol.closed_set, scorer),
            self._run_splits(self._protocol.open_set, scorer, self._probes),
        )
        counts = {
            "protocol": self._protocol.name,
            "photos": len(self._protocol.samples),
            "refused": int((~self._probes.comparable).sum()) if self._probes else 0,
            "refused_for_enrolment": int((~self._probes.enrollable).sum()) if self._probes else 0,
        }
        return ExperimentResult(
            closed_set, open_set, counts | summarize_trials(closed_set, open_set), has_threshold
        )

    def _crop_for_paper(
        self, image: Image, detection: AlignedDetection, alignment: paper.Alignment, *, is_crop: bool
    ) -> Image:
        size = paper.EAR_PX, paper.EAR_PX
        if alignment == "pca" or alignment == "affine":
            mean_shape, fill = (
                self._stages.extractor.model.mean_shape_xy,
                self._stages.parameters.crop.fill_wh,
            )
            return Normalizer(mean_shape, size, fill, alignment)(image, detection.alignment).gray
        x0, y0, x1, y1 = detection.box_xyxy.astype(int)
        region = image[y0 : y1 + 1, x0 : x1 + 1]
        crop = _resize_gray(image if is_crop or not region.size else region, size)
        return crop[:, ::-1] if alignment == "mirror" and detection.alignment.side == "right" else crop


def _resize_gray(image_bgr: Image, size_wh: tuple[int, ...]) -> Image:
    return cv2.resize(cv2.cvtColor(image_bgr, cv2.COLOR_BGR2GRAY), size_wh, interpolation=cv2.INTER_AREA)
