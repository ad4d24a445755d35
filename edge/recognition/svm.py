"""A linear one-versus-all least-squares SVM, solved in closed form."""

import zlib
from collections.abc import Sequence

import numpy as np

from earedge.arrays import Floats, Ints

# Not tunable: galleries cache their classifier, and the bundle's threshold model is fitted with this value.
RIDGE = 3.0
# Part of the gallery format. It bounds the cost of a change, since only the changed person's shard is refitted.
MAX_SHARD_PEOPLE = 128
_HASH_BITS = 32


def partition_into_shards(person_ids: Sequence[str]) -> list[list[int]]:
    """Return the indexes of each shard's people, ascending. An SVM's negatives are the others in its shard.

    A group of more than MAX_SHARD_PEOPLE is split by the next bit of each id's CRC-32. So the result does not
    depend on the order of enrollment, and one more person changes only their own group.
    """
    hashes = np.array([zlib.crc32(person_id.encode()) for person_id in person_ids], np.int64)

    def split_group(indexes: Ints, bit: int) -> list[list[int]]:
        if len(indexes) <= MAX_SHARD_PEOPLE or bit == _HASH_BITS:
            return [indexes.tolist()] if len(indexes) else []
        is_set = (hashes[indexes] >> bit & 1).astype(bool)
        return split_group(indexes[~is_set], bit + 1) + split_group(indexes[is_set], bit + 1)

    return split_group(np.arange(len(hashes)), 0)


def compute_class_sums(samples: Floats, labels: Ints) -> Floats:
    """Return the sum of `samples` for each of the labels 0, 1, 2, …, all of which must occur."""
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return np.stack([samples[group].sum(axis=0) for group in groups])


def fit_svm(samples: Floats, labels: Ints, ridge: float = RIDGE) -> Floats:
    """Return the weights, classes × features. Each row minimizes |samples·w − is_this_class|² + ridge·|w|².

    The smaller of the primal and dual systems is solved, so the cost grows linearly with a large gallery.
    """
    sample_count, feature_count = samples.shape
    if sample_count < feature_count:
        inverse = _invert_regularized(samples @ samples.T, ridge)
        return compute_class_sums(inverse, labels) @ samples
    return compute_class_sums(samples, labels) @ _invert_regularized(samples.T @ samples, ridge)


def _invert_regularized(gram: Floats, ridge: float) -> Floats:
    return np.linalg.inv(gram + ridge * np.eye(len(gram))).astype(np.float32)
