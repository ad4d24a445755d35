"""`features.npz`: MDFNet's filters, and the learned linear projection of its histograms."""

import io
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from earedge.arrays import Floats, l2_normalize
from earedge.errors import EarEdgeError
from earedge.system.files import write_atomically

UNREADABLE_NPZ = (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile)
_FLOAT16_FIELDS = ("block_maps", "nuisance", "common", "whitening")  # the large arrays


@dataclass(frozen=True)
class FeatureModel:
    """Aggregate statistics only, and no person's template. The field names are the keys of the file."""

    mean_shape_xy: Floats  # 55 × 2
    filters: Floats  # count × size × size
    basis: Floats  # histogram bins × components, shared by all blocks
    centre: Floats  # blocks × components
    block_maps: Floats  # blocks × components × outputs
    nuisance: Floats  # directions × (blocks · outputs), attenuated
    common: Floats  # likewise, for variation common to many people; they act as the SVM's fixed negatives
    conditions: Floats  # directions × (blocks · outputs)
    whitening: Floats  # directions × embedding length, attenuated; empty in bundle format 1

    @classmethod
    def load(cls, path: Path) -> "FeatureModel":
        try:
            with np.load(path) as arrays:
                values = {"whitening": np.zeros((0, 0))} | dict(arrays)
            return cls(**{field.name: values[field.name].astype(np.float32) for field in fields(cls)})
        except UNREADABLE_NPZ:
            raise EarEdgeError(f"{path}: not a features file from `earedge train features`") from None

    def save(self, path: Path, **metadata: str) -> None:
        """Write the arrays to `path` atomically, with `metadata` as additional string entries."""
        arrays: dict[str, Any] = {
            name: np.asarray(value, np.float16 if name in _FLOAT16_FIELDS else np.float32)
            for name, value in vars(self).items()
        }
        buffer = io.BytesIO()
        arrays.update(metadata)
        np.savez(buffer, **arrays)
        write_atomically(path, buffer.getvalue())

    def compute_components(self, histograms: Floats) -> Floats:
        """Return the centered principal components of MDFNet's `histograms`, blocks × components."""
        return histograms.reshape(len(self.centre), -1) @ self.basis - self.centre

    def project(self, components: Floats) -> tuple[Floats, Floats]:
        """Return the identity features as a unit vector, and the features of the capture conditions."""
        projected = (components[:, None] @ self.block_maps).ravel()
        identity = projected - self.nuisance @ projected @ self.nuisance
        identity -= self.common @ identity @ self.common
        return l2_normalize(identity), self.conditions @ l2_normalize(projected)

    def whiten(self, embedding: Floats) -> Floats:
        """Return `embedding` with common directions attenuated. Its norm, which encodes quality, is preserved."""
        return l2_normalize(embedding - self.whitening @ embedding @ self.whitening) * np.linalg.norm(
            embedding
        )
