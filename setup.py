"""Map the source directories to packages: `edge/` is `earedge`, and the others are its subpackages."""

from setuptools import find_packages, setup

SUBPACKAGES = ("calibration", "cli", "datasets", "devices", "evaluation", "export", "training")
DIRECTORIES = {"earedge": "edge"} | {f"earedge.{name}": name for name in SUBPACKAGES}

setup(
    package_dir=DIRECTORIES,
    packages=[
        name
        for package, directory in DIRECTORIES.items()
        for name in (package, *(f"{package}.{child}" for child in find_packages(directory)))
    ],
)
