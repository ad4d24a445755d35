"""Open-set identification: the SVMs rank the enrolled people, and a decision threshold accepts or rejects the first.

The threshold follows from a target FPIR (false positive identification rate): the fraction of non-mated
probes, those of people who are not enrolled, that are identified as someone.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from earedge.arrays import Floats, Ints
from earedge.bundle.parameters import ThresholdModel
from earedge.errors import EarEdgeError
from earedge.recognition.pose import compute_pose_difference, summarize_poses
from earedge.recognition.svm import RIDGE, compute_class_sums, fit_svm
from earedge.recognition.template import Template, TemplateLayout

DEFAULT_TARGET_FPIR = 0.001
DEFAULT_TARGET_FMR = 0.0001  # false match rate, of a comparison with one claimed person


class Match(NamedTuple):
    name: str
    score: float


def validate_target_fpir(target_fpir: float | None) -> float:
    """Return `target_fpir`, or the default for None. Raise EarEdgeError if it is out of range."""
    if target_fpir is not None and not 1e-9 <= target_fpir <= 0.5:
        raise EarEdgeError(
            "the stranger rate (target FPIR) must be a fraction from 1e-9 to 0.5, "
            f"such as 0.001 for 0.1%, not {target_fpir}"
        )
    return target_fpir or DEFAULT_TARGET_FPIR


def compute_threshold(model: ThresholdModel, target_fpir: float, person_count: int) -> float:
    """Return the decision threshold that gives `target_fpir` on a gallery of `person_count` people.

    `model` describes the exponential tail of the non-mated score distribution against one person. The FPIR
    is that tail's probability times the number of people.
    """
    ratio = model.tail_share * max(person_count, model.min_people) / target_fpir
    return model.tail_start + model.tail_scale * math.log(ratio) + model.lone_margin * (person_count == 1)


def compute_pose_weight(pose_differences: Floats, model: ThresholdModel) -> Floats:
    """Return the fraction of `model.pose_gain` that each difference in degrees adds to a score."""
    weight: Floats = np.minimum(pose_differences / model.pose_span_degrees, 1)
    return weight


@dataclass(frozen=True)
class Classifier:
    """One linear SVM on the MDFNet features and one on the embedding, each with a row per person."""

    normals: Template  # unit normals, the weights for the conditions, and the poses of the enrolled samples
    offsets: Floats  # people × (MDFNet, embedding network)

    @classmethod
    def fit(cls, templates: Template, labels: Ints) -> "Classifier":
        """Train on stacked `templates`. `labels` holds each row's person index, from 0 and without gaps."""
        mdfnet, condition_weights = _fit_normals(templates.mdfnet, templates.conditions, labels)
        network, network_offsets = _fit_normals(templates.network, templates.conditions[:, :0], labels)
        return cls(
            Template(mdfnet, condition_weights[:, :-1], network, summarize_poses(templates.pose, labels)),
            np.hstack([condition_weights[:, -1:], network_offsets]),
        )

    @classmethod
    def from_array(cls, rows: Floats, layout: TemplateLayout) -> "Classifier":
        return cls(Template.from_array(rows[:, :-2], layout), rows[:, -2:])

    def to_array(self) -> Floats:
        return np.hstack([self.normals.to_array(), self.offsets])

    def select_rows(self, rows: Ints) -> "Classifier":
        return Classifier(self.normals.select_rows(rows), self.offsets[rows])

    def raise_offsets(self, increments: Floats) -> "Classifier":
        """Return a classifier whose score for each person is lower by their value in `increments`."""
        return replace(self, offsets=self.offsets + increments[:, None].astype(self.offsets.dtype))

    def compute_ranking(self, templates: Template, model: ThresholdModel) -> Floats:
        """Return the first result of `compute_scores` only."""
        return self._compute_svm_outputs(templates, model)[2]

    def compute_scores(self, templates: Template, model: ThresholdModel) -> tuple[Floats, Floats]:
        """Return two values per person: the SVM output, for ranking, and the score, for the decision threshold.

        The score excludes the similarity that equal pose, illumination or camera also give a non-mated probe.
        Non-mated scores fall as the pose difference grows, so it is raised by as much, and one threshold serves all.
        """
        mdfnet, network, ranking = self._compute_svm_outputs(templates, model)
        condition_scores = templates.conditions @ self.normals.conditions.T
        mdfnet, network = mdfnet - condition_scores - self.offsets[:, 0], network - self.offsets[:, 1]
        # MDFNet gives more false matches, so it may raise the network's score by at most `network_slack`.
        scores = np.minimum(mdfnet + model.network_share * (network - mdfnet), network + model.network_slack)
        if model.pose_gain:
            scores += model.pose_gain * compute_pose_weight(self.compute_pose_differences(templates), model)
        return ranking, scores

    def compute_pose_differences(self, templates: Template) -> Floats:
        """Return the angle in degrees to each person's nearest enrolled pose, or 0 if the templates have none."""
        if not templates.layout.pose:
            return np.zeros((*templates.pose.shape[:-1], len(self.offsets)), np.float32)
        return compute_pose_difference(templates.pose, self.normals.pose)

    def _compute_svm_outputs(
        self, templates: Template, model: ThresholdModel
    ) -> tuple[Floats, Floats, Floats]:
        """Return the outputs on the MDFNet features and on the embedding, and their weighted mean."""
        mdfnet, network = templates.mdfnet @ self.normals.mdfnet.T, templates.network @ self.normals.network.T
        return mdfnet, network, mdfnet + model.network_share * (network - mdfnet)


@dataclass(frozen=True)
class ShardedClassifier:
    """The rows of several classifiers, in order. They are not copied, so a gallery's states share most of them."""

    shards: tuple[Classifier, ...] = ()

    @cached_property
    def _boundaries(self) -> list[int]:
        """The first row of each shard, then the row count."""
        return [0, *accumulate(len(shard.offsets) for shard in self.shards)]

    def select_rows(self, rows: Ints) -> "ShardedClassifier":
        """`rows` must be ascending."""
        shard_indexes = np.searchsorted(self._boundaries, rows, "right") - 1
        selected = []
        for index in dict.fromkeys(shard_indexes.tolist()):
            shard, local_rows = self.shards[index], rows[shard_indexes == index] - self._boundaries[index]
            selected.append(shard if len(local_rows) == len(shard.offsets) else shard.select_rows(local_rows))
        return ShardedClassifier(tuple(selected))

    def raise_offsets(self, increments: Floats) -> "ShardedClassifier":
        parts = np.split(increments, self._boundaries[1:-1])
        return ShardedClassifier(tuple(map(Classifier.raise_offsets, self.shards, parts)))

    def compute_ranking(self, templates: Template, model: ThresholdModel) -> Floats:
        return np.concatenate([shard.compute_ranking(templates, model) for shard in self.shards], axis=-1)

    def compute_scores(self, templates: Template, model: ThresholdModel) -> tuple[Floats, Floats]:
        rankings, scores = zip(
            *(shard.compute_scores(templates, model) for shard in self.shards), strict=True
        )
        return np.concatenate(rankings, axis=-1), np.concatenate(scores, axis=-1)


EMPTY_CLASSIFIER = ShardedClassifier()


def _fit_normals(identities: Floats, conditions: Floats, labels: Ints) -> tuple[Floats, Floats]:
    """Return each person's unit normal, and their weights for `conditions` followed by an offset."""
    weights = fit_svm(identities, labels)
    baseline = np.full((len(identities), 1), _compute_non_mated_similarity(identities, labels), np.float32)
    nuisance = np.hstack([conditions, baseline])
    # The SVM's weights are a linear combination of the templates. Apply the same one to the nuisance features.
    nuisance_weights = (
        compute_class_sums(nuisance, labels) - weights @ (identities.T @ nuisance)
    ) / np.float32(RIDGE)
    norms = np.linalg.norm(weights, axis=1, keepdims=True) + np.float32(1e-12)
    return weights / norms, nuisance_weights / norms


def _compute_non_mated_similarity(identities: Floats, labels: Ints) -> float:
    """Return the mean similarity between different people. The camera causes it, so non-mated probes have it too."""
    sums, counts = compute_class_sums(identities, labels), np.bincount(labels)
    pair_count = int(counts.sum() ** 2 - counts @ counts)
    return (
        max(0.0, float(np.square(sums.sum(axis=0)).sum() - np.square(sums).sum()) / pair_count)
        if pair_count
        else 0.0
    )


@dataclass(frozen=True)
class Matcher:
    """Identifies templates against one state of a gallery. `names` is in the order of the classifier's rows."""

    names: list[str]
    classifier: Classifier | ShardedClassifier
    threshold_model: ThresholdModel
    target_fpir: float

    @cached_property
    def threshold(self) -> float:
        """The decision threshold for a single image."""
        return compute_threshold(self.threshold_model, self.target_fpir, len(self.names))

    @cached_property
    def visit_threshold(self) -> float:
        """The decision threshold for a track, which counts as `visit_tries` independent probes."""
        return compute_threshold(
            self.threshold_model, self.target_fpir / self.threshold_model.visit_tries, len(self.names)
        )

    def select_person(self, name: str, target_fmr: float = DEFAULT_TARGET_FMR) -> "Matcher":
        """Return a matcher for 1:1 verification of `name`, one of `names`, at the false match rate `target_fmr`."""
        model = self.threshold_model
        return Matcher(
            [name],
            self.classifier.select_rows(np.array([self.names.index(name)])),
            replace(model, min_people=1, lone_margin=model.lone_margin * (len(self.names) == 1)),
            target_fmr,
        )

    def find_best_match(self, template: Template) -> Match:
        """Return the rank-1 person and their score. The caller applies the threshold."""
        row = self.classifier.compute_ranking(template, self.threshold_model).argmax(keepdims=True)
        _, scores = self.classifier.select_rows(row).compute_scores(template, self.threshold_model)
        return Match(self.names[row[0]], float(scores[0]))
