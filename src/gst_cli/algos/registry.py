"""Every algorithm, by its name in conf/algo/."""

import pkgutil

from gst_cli.algos.a2c.config import A2CConfig
from gst_cli.algos.config import AlgoConfig
from gst_cli.algos.dqn.config import DQNConfig
from gst_cli.algos.grpo.config import GRPOConfig
from gst_cli.algos.impala.config import IMPALAConfig
from gst_cli.algos.ppo.config import PPOConfig
from gst_cli.algos.sac.config import SACConfig
from gst_cli.algos.supervised.config import SupervisedConfig
from gst_cli.algos.td3.config import TD3Config
from gst_cli.base.errors import InputError, suggest
from gst_cli.base.files import import_from_current_folder

ALGORITHMS: dict[str, type[AlgoConfig]] = {
    "td3": TD3Config,
    "sac": SACConfig,
    "dqn": DQNConfig,
    "a2c": A2CConfig,
    "ppo": PPOConfig,
    "impala": IMPALAConfig,
    "supervised": SupervisedConfig,
    "grpo": GRPOConfig,
}
_IMPORTED: dict[str, type[AlgoConfig]] = {}


def known(name: str) -> type[AlgoConfig] | None:
    """Without importing anything, since a report must run no code that a file names."""
    return ALGORITHMS.get(name) or _IMPORTED.get(name)


def find(name: object) -> type[AlgoConfig]:
    """One from outside the package is named `module:Class`."""
    if ":" not in (name := str(name)):
        if name not in ALGORITHMS:
            raise InputError(f"algo.name={name} is not known; {suggest(name, ALGORITHMS)}")
        return ALGORITHMS[name]
    import_from_current_folder()
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"algo.name={name} cannot be imported: {error}") from error
    if not (isinstance(found, type) and issubclass(found, AlgoConfig)):
        raise InputError(f"algo.name={name} is no subclass of AlgoConfig")
    return _IMPORTED.setdefault(name, found)
