from dataclasses import replace
from pathlib import Path
from statistics import fmean
from zipfile import ZipFile

import pytest
import torch

from earedge import EarEdgeError
from earedge.bundle.reader import Bundle, compute_sha256
from earedge.export.exporter import Exporter, ExportRequest
from earedge.export.fpir_check import FpirCheckConfig, check_fpir
from earedge.export.reference import Reference
from earedge.system.progress import ignore_progress
from earedge.training.identity.features import BUILTIN_FEATURES, TrainedFeatures
from earedge.training.weights import BUILTIN, load_embedding_network, save_network


@pytest.fixture(autouse=True)
def small_cohort(monkeypatch, few_check_frames):
    monkeypatch.setattr(check_fpir, "__defaults__", (FpirCheckConfig(synthetic_person_count=8),))


def run_export(out, **options):
    return Exporter(ExportRequest(out, [("onnx", "fp32")], (192, 256), **options)).run().manifest


def loosen_threshold(model):
    return replace(model, tail_start=0.01, tail_scale=0.001, visit_tries=1.0, pose_gain=1.0)


def test_check_fpir_rejects_a_lax_threshold():
    reference = Reference((192, 256))
    reference.parameters = replace(reference.parameters, gate=loosen_threshold(reference.parameters.gate))
    with pytest.raises(EarEdgeError, match="its FPIR is"):
        check_fpir(reference, None, ignore_progress, FpirCheckConfig(synthetic_person_count=4))


def test_export_raises_a_lax_threshold_to_the_builtin_one(tmp_path):
    builtin = TrainedFeatures.load(BUILTIN_FEATURES)
    lax = loosen_threshold(builtin.fitted.gate)
    replace(builtin, fitted=replace(builtin.fitted, gate=lax)).save(tmp_path / "lax.npz")
    manifest = run_export(tmp_path / "bundle", features=tmp_path / "lax.npz")
    assert manifest.fitted.gate == Bundle.open().manifest.fitted.gate
    assert TrainedFeatures.load(tmp_path / "bundle" / "features.npz").fitted == manifest.fitted
    assert len(manifest.gate_check) > 10 and fmean(manifest.gate_check.values()) <= 0.5


def test_export_rejects_an_embedding_network_that_identifies_nobody(tmp_path):
    network, _ = load_embedding_network(BUILTIN["describer"])
    with torch.no_grad():
        network.features.norm.weight *= 0.02
        network.features.norm.bias += 1
        network.verdicts[1].bias[1] += 5
    save_network(network, tmp_path / "bad.safetensors", {})
    with pytest.raises(EarEdgeError, match="fitted with another describer"):
        run_export(tmp_path / "bundle", describer=tmp_path / "bad.safetensors")
    features = replace(
        TrainedFeatures.load(BUILTIN_FEATURES), describer_sha256=compute_sha256(tmp_path / "bad.safetensors")
    )
    features.save(tmp_path / "features.npz")
    with pytest.raises(EarEdgeError, match=r"threshold failed its check.*TPIR is only"):
        run_export(
            tmp_path / "bundle", describer=tmp_path / "bad.safetensors", features=tmp_path / "features.npz"
        )
    assert not (tmp_path / "bundle").exists()


def test_export_rejects_features_of_format_1(tmp_path):
    with ZipFile(Path(__file__).parents[1] / "formats" / "v1" / "bundle.zip") as archive:
        old = Path(archive.extract("features.npz", tmp_path))
    with pytest.raises(EarEdgeError, match="train features` again"):
        run_export(tmp_path / "bundle", features=old)
