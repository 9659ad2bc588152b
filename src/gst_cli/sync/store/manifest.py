"""What a version holds: its tensors, and the files of its Hugging Face folder."""

import functools
import math
import re
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from gst_cli.sync.store import parts
from gst_cli.sync.store.parts import Plan

MAX_BYTES = 1 << 26  # of its JSON
MAX_FILES_BYTES = 1 << 28
MAX_PARTS = 1 << 20
SHARD_INDEX = "model.safetensors.index.json"
# The dtypes that a store takes, with their names in a safetensors file, which lacks the last.
DTYPE_CODES = {
    "bool": "BOOL",
    "uint8": "U8",
    "int8": "I8",
    "uint16": "U16",
    "int16": "I16",
    "uint32": "U32",
    "int32": "I32",
    "uint64": "U64",
    "int64": "I64",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
    "float16": "F16",
    "bfloat16": "BF16",
    "float32": "F32",
    "float64": "F64",
    "complex64": "C64",
    "complex128": "",
}
_PLAIN_NAME = re.compile(r"\w[\w .+=,()-]{0,120}")  # no separator, drive or leading dot
_SIDE_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes", ".tiktoken", ".jinja", ".md")  # data, and never code

Size = Annotated[int, Field(ge=0, le=1 << 48)]
Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


def is_shard_name(name: str) -> bool:
    return _PLAIN_NAME.fullmatch(name) is not None and name.endswith(".safetensors")


def is_side_name(name: str) -> bool:
    """Whether a file that lies beside the weights goes along with them."""
    return _PLAIN_NAME.fullmatch(name) is not None and name.endswith(_SIDE_SUFFIXES) and name.lower() != SHARD_INDEX


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, defer_build=True)


class Manifest(Record):
    tensors: tuple[tuple[str, str, Annotated[tuple[Size, ...], Field(max_length=32)]], ...]  # a Layout
    aliases: dict[str, str]  # from a tensor's further names to the one in `tensors`
    shards: dict[str, tuple[str, ...]]  # the tensors in each file, if they came from files
    files: dict[str, tuple[Size, Hash]]  # in the order of their object
    part_bytes: Annotated[int, Field(ge=16, le=parts.PART_BYTES)]
    parts_per_object: Annotated[int, Field(ge=1, le=parts.MAX_PARTS_PER_OBJECT)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [name for name, *_ in self.tensors]
        if names != sorted(set(names)) or not set(self.aliases.values()) <= set(names) - set(self.aliases):
            raise ValueError("the tensors' names are repeated or out of order")
        for name, dtype, shape in self.tensors:
            if dtype not in DTYPE_CODES or dtype not in parts.DTYPES or math.prod(filter(None, shape)) > 1 << 48:
                raise ValueError(f"tensor {name} is {dtype} {list(shape)}, which a store cannot hold")
        size, limit = parts.size_of(self.tensors), MAX_PARTS * self.part_bytes
        if not 0 < size <= limit:
            raise ValueError(f"the weights have {size:,} bytes, where a store takes 1 to {limit:,}")
        if self.shards and sorted(name for held in self.shards.values() for name in held) != names:
            raise ValueError("the shards do not hold each tensor once")
        for listed, is_allowed in ((self.shards, is_shard_name), (self.files, is_side_name)):
            if unfit := [name for name in listed if not is_allowed(name)]:
                raise ValueError(f"{unfit[0]!r} is not the name of a file in a model's folder")
            if len({name.lower() for name in listed}) < len(listed):
                raise ValueError("two files' names differ only in case")
        if self.files_bytes > MAX_FILES_BYTES:
            raise ValueError(f"the files beside the weights have more than {MAX_FILES_BYTES:,} bytes")
        return self

    @property
    def files_bytes(self) -> int:
        return sum(size for size, _ in self.files.values())

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(self.tensors, self.part_bytes, self.parts_per_object)
