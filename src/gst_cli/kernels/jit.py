"""Compile a kernel with Numba once, and keep it on disk."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import registry
from numba.core.caching import FunctionCache

Kernel = Callable[..., Any]


@functools.cache
def _digest(file: Path) -> str:
    """The processor is in it because machines that share a disk would otherwise number their files alike."""
    sources = (path.read_bytes() for path in (file, *sorted(Path(__file__).parent.glob("*.py"))))
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    return hashlib.sha256(b"".join(sources) + repr(processor).encode()).hexdigest()[:12]


class _Cache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba's own key pickles the closure, and a kernel that a closure holds pickles anew in every process."""
        return signature, codegen.magic_tuple()


def kernel(
    variant: str = "", *, parallel: bool = False, inline: bool = False, sums: bool = False
) -> Callable[[Kernel], Kernel]:
    """`variant` must tell apart the kernels that one closure makes. `sums` lets additions be reordered to vectorise.

    Numba names its cache files after the function, and checks only the function's own file for changes. So the name
    carries the variant and a digest that covers this package, where all helpers that are compiled into a kernel lie.
    """

    def compile_lazily(function: Kernel) -> Kernel:
        function.__qualname__ = f"{function.__name__}_{variant}_{_digest(Path(inspect.getfile(function)))}"
        dispatcher = numba.njit(
            nogil=True,
            error_model="numpy",
            parallel=parallel,
            inline="always" if inline else "never",
            fastmath={"reassoc"} if sums else False,
        )(function)
        with contextlib.suppress(RuntimeError):  # no writable cache folder: compile in every process
            dispatcher._cache = _Cache(function)
        return dispatcher

    return compile_lazily
