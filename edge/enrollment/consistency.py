"""Checks before storage that one name does not get two people, and that one person does not get two names."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from earedge.arrays import Floats, Ints, l2_normalize
from earedge.bundle.parameters import SimilarityThresholds
from earedge.enrollment.clustering import Mask, cluster_by_person, compute_set_similarity
from earedge.enrollment.config import ConsistencyConfig
from earedge.enrollment.session import Enrolment
from earedge.gallery.names import compute_name_key
from earedge.gallery.storage.reader import GalleryReader
from earedge.recognition.template import Template

BATCH_SIZE = 256  # rows of the session-by-session similarity matrix that are in memory at once


def resolve_preconditions(sessions: Sequence[Enrolment], file: GalleryReader) -> None:
    """Give each session the name that its precondition selects. Raise ConflictError if one fails."""
    people = file.read_details() if any(session.precondition for session in sessions) else {}
    for session in sessions:
        if session.precondition:
            session.name = session.precondition.resolve_name(session.name, session.details, people)


def screen_sessions(
    sessions: Sequence[Enrolment],
    file: GalleryReader,
    thresholds: SimilarityThresholds,
    config: ConsistencyConfig,
) -> None:
    """Remove each sample that must not be stored in `file`. Call it in the transaction that stores the rest."""
    names, sample_counts = {*file.read_names()}, [len(session.samples) for session in sessions]
    reject_similar_names(sessions, names)
    for session, sample_count in zip(sessions, sample_counts, strict=True):
        if session.is_atomic:  # for other sessions, the insertion reports these
            _reject_owned_samples(session, file)
        if not session.force:
            stored = _read_original_templates(file, session.name) if session.name in names else None
            reject_other_people(session, stored, thresholds, config)
        if session.is_atomic and len(session.samples) < sample_count:
            session.samples = []


def reject_similar_names(sessions: Sequence[Enrolment], enrolled_names: set[str]) -> None:
    """Reject every sample of a new name that has the `compute_name_key` of another."""
    names_by_key = {compute_name_key(name): name for name in enrolled_names}
    for session in sessions:
        similar_name = names_by_key.setdefault(compute_name_key(session.name), session.name)
        if similar_name != session.name and session.name not in enrolled_names:
            session.reject_samples(range(len(session.samples)), "similar_name", similar_name)


def reject_other_people(
    session: Enrolment, stored: Template | None, thresholds: SimilarityThresholds, config: ConsistencyConfig
) -> None:
    """Reject the samples that do not cluster with the name's `stored` templates, or else with the majority.

    An image and a video have one vote each. Without a majority, or if each of its samples may be a
    bystander's, the subject is unknown, and every sample is rejected.
    """
    if not (samples := session.samples):
        return
    directions = session.templates.direction
    sources = np.unique([sample.source_id for sample in samples], return_inverse=True)[1]
    if stored:
        count = len(stored.mdfnet)
        directions, sources = np.vstack([stored.direction, directions]), np.append([-1] * count, sources)
        is_accepted = (
            cluster_by_person(directions, sources, thresholds, starts_at_first_row=True)[count:] == 0
        )
    else:
        sides = np.array([sample.side for sample in samples])
        is_accepted = _select_majority_person(directions, sources, sides, thresholds, config)
        if 2 * _count_sources(sources, is_accepted) <= sources.max() + 1:
            session.reject_samples(range(len(samples)), "several_people")
            return
        if not any(samples[index].is_subject_clear for index in np.flatnonzero(is_accepted)):
            session.reject_samples(range(len(samples)), "unclear_subject")
            return
    session.reject_samples(np.flatnonzero(~is_accepted).tolist(), "someone_else")


def is_same_person(first: Template, second: Template, thresholds: SimilarityThresholds) -> bool:
    return compute_set_similarity(first.direction, second.direction) >= thresholds.same_person


def record_resemblances(
    sessions: Sequence[Enrolment],
    identify_templates: Callable[[Template], list[str | None]],
    thresholds: SimilarityThresholds,
) -> None:
    """Set each session's `resembles`. Call it before the SVM is refitted, which would separate lookalikes.

    `identify_templates` returns the enrolled person, if any, whom each of the stacked templates matches.
    """
    means = np.stack([l2_normalize(session.templates.direction.sum(axis=0)) for session in sessions])
    for start in range(0, len(means), BATCH_SIZE):
        batch = sessions[start : start + BATCH_SIZE]
        for row, column in np.argwhere(means[start : start + BATCH_SIZE] @ means.T > thresholds.lookalike):
            batch[row].resembles.add(sessions[column].name)
        parts = zip(*(session.templates.parts for session in batch), strict=True)
        names = iter(identify_templates(Template(*map(np.concatenate, parts))))
        for session in batch:
            session.resembles.update(filter(None, islice(names, len(session.samples))))
            session.resembles.discard(session.name)


def _reject_owned_samples(session: Enrolment, file: GalleryReader) -> None:
    """Reject the samples that are stored under another name."""
    for index, sample in reversed([*enumerate(session.samples)]):
        if (owner := file.find_sample_owner(sample.digest)) not in (None, session.name):
            session.reject_samples([index], "other_name", owner)


def _read_original_templates(file: GalleryReader, name: str) -> Template | None:
    templates = [sample.template for sample in file.read_usable_samples(name) if not sample.is_adapted]
    return Template.stack(templates) if templates else None


def _select_majority_person(
    directions: Floats,
    sources: Ints,
    sides: NDArray[np.str_],
    thresholds: SimilarityThresholds,
    config: ConsistencyConfig,
) -> Mask:
    """Return the mask of each side's largest cluster. Of two dissimilar sides, only the larger remains."""
    # Two ears, or one ear under two lights, differ more than most mated samples.
    lenient = replace(thresholds, same_person=config.lenient_threshold_factor * thresholds.same_person)
    labels, masks = cluster_by_person(directions, sources, thresholds), []
    for side in sorted({*sides}):
        mask = _select_majority_cluster(labels, sources, sides == side)
        if not mask.any():
            mask = _select_majority_cluster(
                cluster_by_person(directions, sources, lenient), sources, sides == side
            )
        masks.append(mask)
    if len(masks) == 2 and all(mask.any() for mask in masks):
        is_one_cluster = labels[masks[0]][0] == labels[masks[1]][0]
        if (
            not is_one_cluster
            and compute_set_similarity(*(directions[mask] for mask in masks)) < lenient.same_person
        ):
            min_count = min(_count_sources(sources, mask) for mask in masks)
            masks = [mask for mask in masks if _count_sources(sources, mask) > min_count]
    return sum(masks, np.zeros(len(labels), int)) > 0


def _select_majority_cluster(labels: Ints, sources: Ints, is_eligible: Mask) -> Mask:
    """Return the mask of the eligible rows in the cluster that has over half of their sources, if one has."""
    first_rows = np.unique(sources[is_eligible], return_index=True)[1]
    votes = np.bincount(labels[is_eligible][first_rows])
    mask: Mask = is_eligible & (labels == votes.argmax()) & (2 * votes.max() > votes.sum())
    return mask


def _count_sources(sources: Ints, mask: Mask) -> int:
    return len(np.unique(sources[mask]))
