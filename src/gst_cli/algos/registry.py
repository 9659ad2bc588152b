"""Every algorithm, by its name in conf/algo/."""

from gst_cli.algos.a2c.config import A2CConfig
from gst_cli.algos.config import AlgoConfig
from gst_cli.algos.grpo.config import GRPOConfig
from gst_cli.algos.ppo.config import PPOConfig
from gst_cli.algos.sac.config import SACConfig
from gst_cli.algos.supervised.config import SupervisedConfig
from gst_cli.algos.td3.config import TD3Config

ALGORITHMS: dict[str, type[AlgoConfig]] = {
    "td3": TD3Config,
    "sac": SACConfig,
    "a2c": A2CConfig,
    "ppo": PPOConfig,
    "supervised": SupervisedConfig,
    "grpo": GRPOConfig,
}
