"""The ways in which a store can fail its users. After each, a subscriber's weights are as they were."""

from gst_cli.base.errors import InputError
from gst_cli.sync.wire import PatchError


class EmptyStoreError(InputError):
    """Nothing has been published at the address."""


class StoreBusyError(InputError):
    """Another publisher has the store."""


class DamagedStoreError(PatchError):
    """The newest version cannot be reached, because objects are damaged or missing. The next anchor ends that."""


class StalePatchError(PatchError):
    """The weights are past the version that an update starts from. It can be dropped."""


class MissedPatchError(PatchError):
    """The weights are short of the version that an update starts from. An earlier update is needed first."""
