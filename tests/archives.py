"""Zip files for tests that do not depend on compression, which takes seconds for a bundle."""

from zipfile import ZipFile


def write_uncompressed_zip(directory, zip_path):
    """Store the files of `directory` in `zip_path`, and return that path."""
    with ZipFile(zip_path, "w") as archive:
        for path in directory.iterdir():
            archive.write(path, path.name)
    return zip_path
