import pytest

from earedge import EarEdgeError
from earedge.backends import registry
from earedge.detection.config import DEFAULT_DETECTION_CONFIG
from earedge.pipeline import Pipeline

WINDOW_HW = (DEFAULT_DETECTION_CONFIG.coarse_to_fine.window_px,) * 2


def test_detector_loads_on_preload_and_reports_failure(monkeypatch):
    input_sizes = []

    def load_network(path, backend, precision, threads, input_hw=None):
        if path.name.startswith("detector"):
            input_sizes.append(input_hw)
            raise EarEdgeError("cannot load the detector")

    monkeypatch.setattr(registry, "load_network", load_network)
    for module in ("earedge.backends.registry", "earedge.pipeline"):
        monkeypatch.setattr(f"{module}.get_coarse_size", lambda *_: (192, 320))
    pipeline = Pipeline(backend="onnxruntime", precision="int8")
    assert pipeline.localizer and input_sizes == []
    with pytest.raises(EarEdgeError, match="cannot load the detector"):
        pipeline.preload_networks()
    assert input_sizes == [WINDOW_HW]
