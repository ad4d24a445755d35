"""Bundles for tests of a change of models."""

import shutil

from earedge.bundle.installation import lock_installation
from earedge.bundle.reader import BUILTIN_BUNDLE, Bundle
from tests.edge.bundle.manifests import set_manifest_value


def create_other_bundle(directory):
    """Copy the built-in bundle with a stricter quality limit, which invalidates templates and calibrations."""
    shutil.copytree(BUILTIN_BUNDLE, directory)
    set_manifest_value(directory, "fitted.enrolment.min_height_px", 28.5)
    return directory


def install_unchecked(bundle_path, gallery_path):
    """Install a bundle without loading it, and return the path of its copy."""
    with lock_installation(gallery_path) as installation:
        return installation.install_bundle(Bundle.open(bundle_path))
