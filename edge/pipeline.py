"""A bundle's stages, loaded on a backend. It holds no enrolled people: a gallery does."""

import logging
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from earedge.backends.base import Backend
from earedge.backends.registry import Networks, get_coarse_size, load_bundle_network
from earedge.backends.selection import load_borrowed_network, select_networks
from earedge.bundle.manifest import Role
from earedge.bundle.parameters import LivenessThresholds, ModelParameters
from earedge.bundle.reader import Bundle
from earedge.detection.aligner import Aligner
from earedge.detection.coarse_to_fine import CoarseToFineDetector
from earedge.detection.config import DEFAULT_DETECTION_CONFIG, DetectionConfig
from earedge.detection.detector import Detector
from earedge.detection.ear_localizer import EarLocalizer
from earedge.errors import EarEdgeError
from earedge.recognition.feature_model import FeatureModel
from earedge.recognition.template_extractor import TemplateExtractor, count_blocks

logger = logging.getLogger(__name__)


class Pipeline:
    """Each stage loads on first use. `bundle` is a path, or None for the built-in bundle."""

    def __init__(
        self,
        bundle: str | PathLike[str] | None = None,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        config: DetectionConfig = DEFAULT_DETECTION_CONFIG,
    ) -> None:
        self._path, self._runtime_options = Path(bundle) if bundle else None, (backend, precision, threads)
        self._config = config

    def clone_for_thread(self) -> "Pipeline":
        """Return a single-threaded pipeline on the same bundle, backend and precision, for use on another thread."""
        networks = vars(self).get("networks")
        backend, precision = (networks.backend, networks.precision) if networks else self._runtime_options[:2]
        clone = Pipeline(self._path, backend, precision, threads=1, config=self._config)
        clone.bundle = self.bundle
        return clone

    @cached_property
    def bundle(self) -> Bundle:
        return Bundle.open(self._path)

    @property
    def parameters(self) -> ModelParameters:
        return self.bundle.manifest.fitted

    @property
    def runtime_info(self) -> dict[str, str]:
        """The backend, precision and bundle id, for reports."""
        networks = self.networks
        return {
            "backend": networks.backend,
            "precision": networks.precision,
            "bundle": self.bundle.manifest.id,
        }

    @cached_property
    def networks(self) -> Networks:
        return select_networks(self.bundle, *self._runtime_options)

    @cached_property
    def rotation_network(self) -> Backend:
        """The network of liveness. It raises EarEdgeError on every access for as long as it fails to load."""
        bundle, networks = self._liveness_bundle, self.networks
        if bundle is not self.bundle:
            return load_borrowed_network(bundle, "rotation", networks)
        return load_bundle_network(bundle, "rotation", networks.backend, networks.precision, networks.threads)

    @property
    def liveness_thresholds(self) -> LivenessThresholds:
        """The thresholds that belong to `rotation_network`."""
        thresholds = self._liveness_bundle.manifest.fitted.liveness
        assert thresholds
        return thresholds

    def preload_networks(self) -> None:
        """Load what a first ear may need, so that it causes no stall, and a file that cannot run raises here.

        A coarse pass's model depends on the frame's shape, so it loads on the first frame.
        """
        detector = self.localizer.detector
        if isinstance(detector, CoarseToFineDetector):
            detector.backend(np.zeros((detector.config.window_px, detector.config.window_px, 3), np.uint8))

    def load_all_networks(self) -> dict[Role, Backend]:
        """Return each of the bundle's own networks, the rotation network included."""
        by_role, roles = self.networks.by_role, self.bundle.manifest.roles
        return {role: self.rotation_network if role == "rotation" else by_role[role] for role in roles}

    @cached_property
    def _liveness_bundle(self) -> Bundle:
        """This bundle, or the built-in one for formats 1 and 2, which have no rotation network."""
        if self.parameters.liveness:
            return self.bundle
        builtin = Bundle.open()
        if not builtin.manifest.fitted.liveness or builtin.manifest.fitted.crop != self.parameters.crop:
            raise EarEdgeError(
                f"{self.bundle.path}: has no rotation network, which liveness needs, and the built-in bundle "
                "has none for its `fitted.crop`. Run `earedge export` again"
            )
        return builtin

    @cached_property
    def extractor(self) -> TemplateExtractor:
        model = FeatureModel.load(self.bundle.get_file_path(self.bundle.manifest.features))
        if count_blocks(self.parameters.crop) != len(model.centre):
            raise self.bundle.make_corruption_error(
                "the block count of its crop differs from that of its feature model"
            )
        if "describer" not in self.networks.by_role:
            logger.warning(
                "%s is from release 0.1 and has no occlusion estimate, so a stranger who wears what an enrolled "
                "person wore may be identified. Rebuild it with `earedge export`",
                self.bundle.path,
            )
        return TemplateExtractor(model, self.parameters.crop, self.networks.by_role.get("describer"))

    @cached_property
    def localizer(self) -> EarLocalizer:
        networks = self.networks.by_role
        backend, spec = networks["detector"], self.bundle.manifest.detector_spec
        detector = (
            CoarseToFineDetector(backend, spec, self._config)
            if get_coarse_size(self.bundle, self.networks.backend)
            else Detector(backend, spec, self._config.nms)
        )
        aligner = Aligner(networks["aligner"], self.parameters.aligner)
        return EarLocalizer(detector, aligner, self.extractor.normalizer, self.parameters, self._config)
