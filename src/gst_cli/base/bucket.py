"""Named objects below a store's address: a folder, or anything that fsspec reaches."""

import contextlib
import errno
import os
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from gst_cli.base import files
from gst_cli.base.errors import InputError, require, suggest

ROOT = "gst-store"  # all that gst-run writes lies in this folder below the address
Address = str | os.PathLike[str]
Result = TypeVar("Result")

_PASSWORD = re.compile(r"(?<=://)[^/@:]*:.*@|(?<=://)[^/@]*@(?=.)", re.DOTALL)
_QUERY = re.compile(r"(?<=\?)\S+")
_NAMES_AN_ACCOUNT = ("abfs", "abfss", "az", "ftp", "oci", "sftp", "smb", "ssh")  # before an @
_LONGEST_PAUSE = 2.0
_FIRST_PATIENCE = 3.0


class StoreUnavailableError(ConnectionError):
    """The store's server has failed every attempt for a while. Trying again later is safe."""


def is_url(address: Address) -> bool:
    return "://" in os.fspath(address)


def is_store(address: Address) -> bool:
    """By its looks alone: a URL, or a folder that has been published to."""
    return is_url(address) or (files.home_path(os.fspath(address)) / ROOT).is_dir()


def refuse_secrets(url: str) -> None:
    """An address is shown in messages and saved with a run's config."""
    scheme, _, rest = url.partition("://")
    login = None if scheme in ("file", "local") else _PASSWORD.search(url)
    if "?" in rest or (login and (":" in login[0] or scheme not in _NAMES_AN_ACCOUNT)):
        raise InputError(
            "a store's URL may hold no credentials and no ?query; give them in the environment, "
            "as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL are for S3"
        )


def checked(address: Address) -> str:
    """A URL as it is, or a folder's absolute path."""
    if not (text := os.fspath(address)):
        raise InputError("a store needs an address: a folder, or a URL such as s3://bucket/run")
    if not is_url(text):
        return str(files.home_path(text).absolute())
    refuse_secrets(text)
    scheme, _, rest = text.partition("://")
    if "::" in scheme or not rest.strip("/") or re.search(r"[*\[]", rest):  # fsspec would take those for a pattern
        raise InputError(f"{text} cannot be a store: it needs one protocol and a path with no * or [")
    return text


def _open(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    import fsspec  # late, since most runs have no store

    if (scheme := url.partition("://")[0]) not in fsspec.available_protocols():
        raise InputError(f"{url} has the unknown protocol {scheme}; {suggest(scheme, ['file', 's3', 'gs', 'az'])}")
    options = {**fsspec.config.conf.get(scheme, {}), **options}
    if scheme in ("s3", "s3a"):
        require("s3fs", f"the store {url}")
        # Retries within retries would outlast any patience, so there are only those of Bucket.
        settings = {"retries": {"total_max_attempts": 1}, "read_timeout": 60}
        options["config_kwargs"] = settings | options.get("config_kwargs", {})
    try:
        system, path = fsspec.url_to_fs(url, **options | {"skip_instance_cache": True, "use_listings_cache": False})
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"the store {url} cannot be opened: {_reason(error)}") from None
    if scheme in ("s3", "s3a"):
        system.retries = 1
    return system, path.rstrip("/")


def _reason(error: Exception) -> str:
    """A client's message may quote its endpoint."""
    text = str(error).strip().partition("\n")[0] or type(error).__name__
    return _QUERY.sub("…", _PASSWORD.sub("", text))


def _is_refusal(error: Exception) -> bool:
    """Whether asking again would get the same answer. Each client has its own classes, so some are known by name."""
    if isinstance(error, PermissionError | ValueError | TypeError | NotImplementedError):
        return True
    is_invalid = getattr(error, "errno", None) in (errno.EINVAL, errno.ENOSYS)
    return is_invalid or re.search("Credentials|Validation|ProfileNotFound", type(error).__name__) is not None


class Bucket:
    """A request to a server that is busy or down is repeated for `retry_seconds`."""

    def __init__(self, address: Address, options: Mapping[str, Any] | None = None, retry_seconds: float = 30) -> None:
        self.address = checked(address)
        self._retry_seconds = retry_seconds
        self._system: Any
        self._system, path = _open(self.address, options or {}) if is_url(self.address) else (None, self.address)
        self._root = f"{path}/{ROOT}"
        self.is_remote = self._system is not None and "file" not in self._system.protocol
        self._folder = None if self.is_remote else Path(self._root)

    def require_reachable(self) -> None:
        """With little patience, since a mistake in the address is likelier than an outage when a command starts."""
        patience, self._retry_seconds = self._retry_seconds, min(self._retry_seconds, _FIRST_PATIENCE)
        try:
            if not self.names("") and self._system and self._system.async_impl:
                top = self._root.partition("/")[0]
                if top and not self._ask(lambda: self._system.exists(top)):
                    raise InputError(f"the store {self.address} cannot be used: there is no bucket {top}")
        except StoreUnavailableError as error:
            raise InputError(str(error)) from None
        finally:
            self._retry_seconds = patience

    def _ask(self, request: Callable[[], Result]) -> Result:
        deadline, pause = None, 0.05
        while True:
            try:
                return request()
            except (FileNotFoundError, InputError):
                raise
            except Exception as error:
                is_misplaced = isinstance(error, NotADirectoryError | IsADirectoryError | FileExistsError)
                if _is_refusal(error) or is_misplaced:
                    raise InputError(f"the store {self.address} cannot be used: {_reason(error)}") from None
                if self._folder:
                    raise
                deadline = deadline or time.monotonic() + self._retry_seconds
                if time.monotonic() + pause > deadline:
                    raise StoreUnavailableError(f"the store {self.address} does not answer: {_reason(error)}") from None
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # so that workers do not all return at once
            pause = min(2 * pause, _LONGEST_PAUSE)

    def read(self, name: str, limit: int) -> bytes | None:
        """None if it is missing. No more than `limit` + 1 bytes are read, so the caller sees what is too long."""
        path = f"{self._root}/{name}"

        def request() -> bytes:
            if self._folder:
                with Path(path).open("rb") as file:
                    return file.read(min(limit + 1, os.fstat(file.fileno()).st_size))
            try:
                return self._system.cat_file(path, start=0, end=limit + 1)
            except OSError as error:
                if error.errno == errno.EINVAL and not self._system.size(path):  # an empty object has no range
                    return b""
                raise

        try:
            return self._ask(request)
        except FileNotFoundError:
            return None

    def write(self, name: str, data: bytes, mode: Literal["replace", "new", "create"] = "replace") -> None:
        """`replace` shows a reader the old object or the new, and `new` is for a name that nobody knows yet.

        `create` refuses an object that exists.
        """
        path = f"{self._root}/{name}"

        def request() -> None:
            if not self._folder:
                if not self._system.async_impl:  # a bucket has no folders, and must not be made by a misspelling
                    self._system.makedirs(path.rpartition("/")[0], exist_ok=True)
                self._system.pipe_file(path, data, **({"mode": mode} if mode == "create" else {}))
                return
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            if mode == "replace":
                files.write_atomically(Path(path), data)
            else:
                with Path(path).open("xb") as file:
                    file.write(data)

        try:
            self._ask(request)
        except FileNotFoundError as error:
            raise InputError(f"the store {self.address} cannot be written: {_reason(error)}") from None

    def create(self, name: str, data: bytes) -> bool:
        """Whether this call made the object. Of several that race, one does."""
        with contextlib.suppress(InputError):  # servers word the refusal differently, so the object itself decides
            self.write(name, data, "create")
        if (found := self.read(name, len(data))) is None:  # the server has no such write, or allows none at all
            self.write(name, data)
            found = self.read(name, len(data))
        return found == data

    def names(self, folder: str) -> list[str]:
        path = f"{self._root}/{folder}".rstrip("/")
        try:
            if self._folder:
                return self._ask(lambda: [entry.name for entry in Path(path).iterdir()])
            return [
                name.rstrip("/").rpartition("/")[2] for name in self._ask(lambda: self._system.ls(path, detail=False))
            ]
        except FileNotFoundError:
            return []

    def remove(self, names: Sequence[str]) -> None:
        if self._folder:
            for name in names:
                (self._folder / name).unlink(missing_ok=True)
        elif names:
            with contextlib.suppress(FileNotFoundError):
                self._ask(lambda: self._system.rm([f"{self._root}/{name}" for name in names]))
