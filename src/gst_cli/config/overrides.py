"""Read `key=value` words as they were meant."""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from gst_cli.base import bucket
from gst_cli.base.errors import InputError
from gst_cli.base.files import home_path

_PATH_KEYS = (
    *("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir", "resume", "path", "eval.video", "env.data_dir"),
    *("observations", "plot"),
)
_STORE_KEYS = ("store", "sync.store")
_UNSET = ("env.data_dir=null", "sync.store=null")


def _quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _sources(value: str) -> str:
    """Commas part a sweep's paths, unless they are in the name of one that exists."""
    names = [value] if home_path(value).exists() else value.split(",")
    if not all(names):
        raise InputError("init needs a path")
    return ",".join(name if name == "null" else _quoted(name) for name in names)


def parse(word: str) -> Override:
    """A path needs no quoting for Hydra's grammar: the shell's is enough."""
    key, equals, value = word.partition("=")
    if not equals and not word.startswith("~"):
        raise InputError(f"{word!r} is not of the form key=value; gst-run --help lists the keys")
    if key.lstrip("+") in ("path", *_STORE_KEYS) and bucket.is_url(value):
        bucket.refuse_secrets(value)  # before any message can quote the word
    if key.lstrip("+") in (*_PATH_KEYS, *_STORE_KEYS) and not value.startswith(("'", '"')) and word not in _UNSET:
        if not value:
            raise InputError(f"{key} needs a path")
        word = f"{key}={_quoted(value)}"
    if key.lstrip("+") == "init" and equals and not value.startswith(("'", '"', "choice(", "null,'")):
        word = f"{key}={_sources(value)}"
    try:
        parsed = OverridesParser.create().parse_overrides([word])[0]
    except HydraException as error:
        raise InputError(f'{word} cannot be read; if the value is text, quote it: "{key}={_quoted(value)}"') from error
    if parsed.is_range_sweep() and not parsed.value().step:  # type: ignore[union-attr]
        raise InputError(f"{word} has a step of 0")
    return parsed
