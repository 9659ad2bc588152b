"""Fetching CIFAR-10 once into the user's cache."""

import os
from pathlib import Path

from filelock import FileLock

from gst_cli.base.errors import InputError
from gst_cli.tasks.images.cifar import ARCHIVE

URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
TIMEOUT_SECONDS = 30.0  # of silence, so a slow link still finishes


def cached_archive() -> Path:
    import pooch  # late, since it is slow to import

    try:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "gst-run")
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / f"{ARCHIVE}.lock"):  # parallel jobs share one download
            fetch = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
            return Path(pooch.retrieve(URL, SHA256, ARCHIVE, cache, downloader=fetch))
    except (OSError, ValueError, RuntimeError) as error:
        problem = " ".join(str(error).split())
        raise InputError(
            f"cannot download CIFAR-10 from {URL}: {problem}; get the file another way and give env.data_dir=ITS_FOLDER"
        ) from error
