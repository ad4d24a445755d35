"""Find a bundle's model files for a backend, and load them. A runtime is imported only to load a network."""

from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

from earedge.backends.base import Backend, EngineBackend
from earedge.backends.gpu_setup import GPU_BACKENDS, find_missing_gpu_package, get_gpu_setup_hint
from earedge.backends.resizing import ResizingBackend
from earedge.backends.runtimes import PRECISIONS, RUNTIMES, Runtime
from earedge.bundle.manifest import Precision, Role, Variant
from earedge.bundle.reader import Bundle
from earedge.devices.board import Board, probe_board
from earedge.devices.profiles import PROFILES, Profile
from earedge.errors import EarEdgeError, MissingExtraError


@dataclass(frozen=True)
class ParityConfig:
    min_agreement: float = 0.96  # fraction of results equal to PyTorch's at export, below which `auto` skips


DEFAULT_PARITY_CONFIG = ParityConfig()
CPU_BACKENDS = ("onnxruntime", "tflite", "openvino")  # those that read the built-in bundle


@dataclass(frozen=True)
class Networks:
    """The networks of `Manifest.recognition_roles`, and how they were loaded."""

    by_role: dict[Role, Backend]
    backend: str
    precision: Precision
    threads: int | None = None


def list_automatic_backends(profile: Profile) -> list[str]:
    """Return the candidates for `--backend auto`: the profile's, then those that no profile lists."""
    listed = {name for other in PROFILES.values() for name in other.backends}
    unlisted = [name for name, runtime in RUNTIMES.items() if runtime.is_automatic and name not in listed]
    return [*profile.backends, *unlisted]


def get_runtime(backend: str) -> Runtime:
    if backend not in RUNTIMES:
        raise EarEdgeError(f"no backend {backend!r}; choose from {', '.join(RUNTIMES)}")
    return RUNTIMES[backend]


def is_installed(backend: str) -> bool:
    """Return whether the backend's packages are installed, without loading the runtime."""
    if backend in GPU_BACKENDS:
        return find_missing_gpu_package(backend) is None
    return any(find_spec(package) for package in get_runtime(backend).packages)


def make_install_error(backend: str, board: Board) -> EarEdgeError:
    """Return the error for a backend that is not installed, with the command that installs it."""
    runtime = get_runtime(backend)
    if backend in GPU_BACKENDS:
        package = find_missing_gpu_package(backend) or runtime.packages[0]
        return EarEdgeError(f"{package} is not installed. {get_gpu_setup_hint(board, backend)}")
    return MissingExtraError(runtime.packages[0], runtime.extra)


def find_variant(bundle: Bundle, backend: str, precision: Precision) -> Variant | None:
    """Return the first variant readable by `backend` at `precision` in which the bundle has every network."""
    manifest = bundle.manifest
    for variant in get_runtime(backend).variants.get(precision, []):
        if all(manifest.find_file(role, *variant) for role in manifest.roles):
            return variant
    return None


def list_precisions(bundle: Bundle, backend: str) -> list[Precision]:
    return [precision for precision in PRECISIONS if find_variant(bundle, backend, precision)]


def has_low_parity(
    bundle: Bundle, backend: str, precision: Precision, config: ParityConfig = DEFAULT_PARITY_CONFIG
) -> bool:
    """Return whether the parity check at export found low agreement, or did not use the real runtime."""
    variant = find_variant(bundle, backend, precision)
    files = [bundle.manifest.find_file(role, *variant) for role in bundle.manifest.roles] if variant else []
    agreement = min((file.parity.get("agreement", 1) for file in files if file), default=1)
    return agreement < config.min_agreement or precision in get_runtime(backend).unverified_precisions


def get_model_path(bundle: Bundle, role: Role, backend: str, precision: Precision) -> Path:
    reads = get_runtime(backend).variants
    if precision not in reads:
        raise EarEdgeError(f"the {backend} backend does not run {precision}; choose from {', '.join(reads)}")
    return bundle.get_model_path(role, *(find_variant(bundle, backend, precision) or reads[precision][0]))


def get_coarse_size(bundle: Bundle, backend: str) -> tuple[int, int] | None:
    """Return the input size of the detector's coarse pass, or None where only the exported size runs."""
    return bundle.manifest.detector_spec.coarse_hw if get_runtime(backend).can_resize else None


def load_network(
    path: Path,
    backend: str,
    precision: Precision,
    threads: int | None = None,
    input_hw: tuple[int, int] | None = None,
) -> Backend:
    """Load one model file. Only `load_bundle_network` verifies and caches an engine that is built for it.

    `input_hw` replaces the file's input size, and needs a runtime with `can_resize`.
    """
    if not is_installed(backend):
        raise make_install_error(backend, probe_board())
    try:
        load = partial(
            resolve_name(f"{__package__}.adapters.{get_runtime(backend).loader}"), path, precision, threads
        )
        network: Backend = load(input_hw) if input_hw else load()
        return network
    except EarEdgeError:
        raise
    except Exception as error:  # the runtimes' exception types have no common base
        raise EarEdgeError(f"{backend} cannot load {path.name}: {' '.join(str(error).split())}") from error


def load_bundle_network(
    bundle: Bundle, role: Role, backend: str, precision: Precision, threads: int | None = None
) -> Backend:
    """Load the network of `role`. Raise EarEdgeError if a newly built engine gives wrong outputs."""
    is_resized = role == "detector" and get_coarse_size(bundle, backend)
    if is_resized or role != "detector":
        threads = get_runtime(backend).small_network_threads or threads
    load = partial(
        load_network, get_model_path(bundle, role, backend, precision), backend, precision, threads
    )
    if is_resized:
        return ResizingBackend(load)
    network = load()
    if isinstance(network, EngineBackend):
        network.verify_engine(partial(_check_engine, bundle, role, backend, precision))
    return network


def load_networks(bundle: Bundle, backend: str, precision: Precision, threads: int | None = None) -> Networks:
    """Load the networks that recognition needs."""
    roles = bundle.manifest.recognition_roles
    for role in roles:  # a missing file fails before any engine is built
        get_model_path(bundle, role, backend, precision)
    by_role = {role: load_bundle_network(bundle, role, backend, precision, threads) for role in roles}
    return Networks(by_role, backend, precision, threads)


def _check_engine(bundle: Bundle, role: Role, backend: str, precision: Precision, network: Backend) -> None:
    from earedge.backends.engine_check import check_engine

    check_engine(bundle, role, network, precision, partial(_load_cpu_reference, bundle, role))


def _load_cpu_reference(bundle: Bundle, role: Role) -> tuple[Backend, Precision] | None:
    """Load `role` on an installed CPU backend at the bundle's highest precision. Return None if there is none."""
    for precision in PRECISIONS:
        for backend in CPU_BACKENDS:
            if is_installed(backend) and find_variant(bundle, backend, precision):
                path = get_model_path(bundle, role, backend, precision)
                return load_network(path, backend, precision), precision
    return None
