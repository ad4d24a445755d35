"""The default paths of the gallery and the cache."""

from pathlib import Path

from platformdirs import user_cache_path, user_data_path


def get_default_gallery_path() -> Path:
    return user_data_path("earedge") / "gallery.db"


def get_cache_directory() -> Path:
    return user_cache_path("earedge")
