import re

import pytest

from gst_cli.base.errors import InputError
from gst_cli.config import checks, compose, keys
from harness import TESTS


def test_numbers_and_names_work_as_meant():
    config = compose.load("steps=1e6", "gst.block=4.0", "env=Humanoid", "algo=TD3", "sync=None", "sync.dtype=FP32")
    assert config == compose.load(
        "steps=1_000_000", "gst.block=4", "env=humanoid", "algo=td3", "sync=none", "sync.dtype=fp32"
    )
    assert (type(config.steps), type(config.gst.block), config.env.id) == (int, int, "Humanoid-v5")


def test_user_wins_over_the_preset_and_the_preset_over_the_default():
    rates = [("env=hopper",), ("env=halfcheetah",), ("algo.learning_rate=5e-4", "env=halfcheetah")]
    assert [compose.load(*words, "recipe=classic").algo.learning_rate for words in rates] == [3e-4, 1e-3, 5e-4]


@pytest.mark.parametrize("env", ["halfcheetah", "humanoid"])
def test_only_gst_gets_the_tuned_settings(env):
    configs = [
        compose.load(f"env={env}", "algo=td3", f"gst={option}", "recipe=classic")
        for option in ("gst", "plain", "iterative", "dense")
    ]
    tuned = [(config.gst.prune.step, config.gst.prune.max_sparsity, config.algo.weight_decay) for config in configs]
    assert tuned == [(0.04, 0.4, 0.02), *[(0.02, 0.8, 0)] * 3]
    assert compose.load(f"env={env}", "gst.prune.max_sparsity=0.6").gst.prune.max_sparsity == 0.6


@pytest.mark.parametrize("env", ["halfcheetah", "humanoid", "hopper", "walker2d", "ant"])
def test_every_gst_option_gets_the_same_modern_learner_on_mujoco(env):
    options = "gst", "plain", "dense", "circulant", "iterative"
    gst, *others = (compose.load(f"env={env}", "algo=td3", f"gst={option}") for option in options)
    assert (gst.recipe, gst.algo.network, gst.gst.prune.max_sparsity) == ("modern", "residual", 0.4)
    assert [(other.algo, other.gst.prune.max_sparsity) for other in others] == [(gst.algo, 0.8)] * 4


@pytest.mark.parametrize("words", ["env=pendulum", "env=pendulum algo=sac", "env=ant algo=ppo", "env=cifar10"])
def test_elsewhere_the_recipe_is_classic(words):
    config = compose.load(*words.split())
    assert config == compose.load(*words.split(), "recipe=classic")
    assert config.recipe == "classic"


@pytest.mark.parametrize(
    ("words", "algo", "block", "sync"),
    [
        ("env=breakout", "a2c", 2, "pulse"),
        ("env=breakout algo=ppo", "ppo", 2, "pulse"),
        ("env=breakout env.id=ALE/Pong-v5 gst.block=4", "a2c", 4, "pulse"),
        ("env=humanoid", "sac", 4, "pulse"),
        ("env=halfcheetah", "td3", 4, "pulse"),
        ("env=football", "ppo", 4, "pulse"),
        ("env=cartpole", "ppo", 4, "pulse"),
        ("env=cifar10", "supervised", 2, "none"),
        ("env=imagenet sync=pulse", "supervised", 2, "pulse"),
        ("env=gym env.id=Pendulum-v1", "td3", 4, "pulse"),
        ("env=gym env.id=Acrobot-v1 algo.epochs=3", "ppo", 4, "pulse"),
        ("env=gym env.id=toys:Dimmers-v0", "ppo", 4, "pulse"),
        ("env=gym env.id=Pong", "ppo", 4, "pulse"),
        ("env=gym env.id=Acrobot-v1 algo=a2c", "a2c", 4, "pulse"),
    ],
)
def test_task_alone_picks_its_algorithm_and_settings(words, algo, block, sync):
    config = compose.load(*words.split())
    assert (config.algo.name, config.gst.block, config.gst.s_shift, config.sync.mode) == (algo, block, 1, sync)


@pytest.mark.parametrize(
    ("words", "notice"),
    [
        ("algo=ppo steps=2000", "first rollout of 2048"),
        ("env=humanoid steps=5e4", "gst.prune.start_step=60000 with"),
        ("gst.actor.max_sparsity=0.8 gst.s_shift=0.6", "may not reach it"),
        ("env=breakout steps=1e5", "little or no pruning"),
        ("env=gym env.id=ALE/Pong-v5", "env=breakout env.id=ALE/Pong-v5"),
    ],
)
def test_settings_that_do_less_than_they_seem_to_say_so(words, notice):
    assert notice in next(checks.notices(compose.load(*words.split())))


def test_standard_cubic_timetable_runs_from_20_to_80_percent():
    assert compose.load("gst=iterative", "steps=1000").pruning_steps == (200, 800)
    assert compose.load("env=humanoid", "gst.prune.schedule=cubic", "steps=1000").pruning_steps == (200, 800)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env=humaniod", "did you mean humanoid"),
        ("env=Swimmer-v5", "env=gym env.id=Swimmer-v5"),
        ("gst.blok=4", "did you mean gst.block"),
        ("+gst.blok=4", "did you mean gst.block"),
        ("batch_size=4", "did you mean algo.batch_size"),
        ("gst.conversion=projektion", "did you mean projection"),
        ("gst.block=3", "gst.block=3 is not valid: it must be one of 1, 2, 4, 8, 16"),
        ("gst.critic.block=[4,3]", "gst.critic.block=3 is not valid: it must be one of 1, 2, 4, 8, 16"),
        ("algo.hidden_sizes=[64]", "algo.hidden_sizes=[64] gives a residual network no block"),
        ("algo.actor_hidden_sizes=[64]", "algo.actor_hidden_sizes=[64] gives a residual network no block"),
        ("algo.bins=1", "needs algo.bins above 1"),
        ("algo.target_actor=true", "needs algo.target_actor=false"),
        ("recipe=classic algo.average_steps=100", "only one slow copy"),
        ("recipe=moden", "did you mean modern"),
        ("algo=td3 eval.sample=true", "needs a policy that samples"),
        ("env=cartpole algo=sac", "algo=sac needs continuous actions"),
        ("env=pendulum gst=dense algo.hidden_sizes=[8000,8000] workers=4000", "workers=4000 with"),
        ("gst.block=true", "must be a number"),
        ("gst.s_shift=2", "gst.s_shift=2 is not valid: it must be less than or equal to 1"),
        ("gst.s_shift=nan", "gst.s_shift=nan"),
        ("gst.layers.first=maybe", "auto, true or false"),
        ("gst.conversion=projection gst.block=2", "gst.conversion=projection needs gst.block=4, got 2"),
        ("gst=iterative gst.prune.start_step=1e6", "must come before gst.prune.end_step"),
        ("steps=1.5", "steps=1.5"),
        ("steps=0", "steps=0"),
        ("steps=", "steps="),
        ("steps", "key=value"),
        ("steps=${nowhere}", "nowhere"),
        ("steps=???", "steps"),
        ("~env.id", "lacks env.id"),
        ("seed=0,1", "add -m"),
        ("algo.hidden_sizes=256", "[256,256]"),
        ("algo.hidden_sizes=[0]", "algo.hidden_sizes"),
        ("device=gpu", "cpu, cuda or cuda:N"),
        ("device=cuda:99", "use device=cpu"),
        ("env=gym", "env=gym env.id="),
        ("env=gym env.id=Humanoid-v99", "Humanoid-v99 cannot be made"),
        ("env=gym env.id=nowhere:Task-v0", "nowhere"),
        ("env=gym env.id=(é", "\"env.id='(é'\""),
        ("env=gym env.id=toys:Unbounded-v0", "bounded actions"),
        ("env=pendulum env.kwargs.g=1", "+env.kwargs.g=1"),
        ("env=pendulum +env.kwargs.gee=1", "gee"),
        ("env=pendulum +env.kwargs.g=abc", "fails at its first step"),
        ("env=hopper +env.kwargs.frame_skip=0", "check env.kwargs"),
        ("env=arithmetic algo=td3", "algo=grpo goes with env=arithmetic"),
        ("env=hopper algo=grpo", "algo=grpo goes with env=arithmetic"),
        ("env=arithmetic gst=gst", "use gst=dense"),
        ("env=arithmetic algo.gamma=1", "algo.gamma is a key of algo=td3, sac, dqn, a2c, ppo, impala only"),
        ("env=arithmetic algo.group_size=1", "algo.group_size=1 is not valid"),
        ("env=arithmetic algo.model=/no/such/folder", "cannot be loaded"),
        ("sync.link.loss=20", "sync.link.loss=20"),
        ("sync=adaptive sync.link.mbit_per_s=null", "needs sync.link.mbit_per_s"),
        ("workers=4 algo.buffer_size=7", "twice workers=4"),
        ("env=cartpole algo=td3", "algo=td3 needs continuous actions"),
        ("env=humanoid algo.buffer_size=1e11", "algo.buffer_size=100000000000 needs 147,300.0 GB"),
        ("env=gym env.id=toys:Switches-v0 algo=sac", "algo=sac needs continuous actions"),
        ("env=breakout env.id=ALE/Breakuot-v5", "did you mean ALE/Breakout-v5"),
        ("env=breakout +env.kwargs.colour=1", "check env.kwargs"),
        ("env=breakout algo.rollout_steps=1e9", "algo.rollout_steps=1000000000 with algo.envs=16 needs"),
        ("env=breakout algo.clip=0.1", "algo.clip is a key of algo=ppo, grpo only"),
        ("env=football env.kwargs.observation=minimapp", "did you mean minimap"),
        ("env=cartpole algo=supervised", "goes with env=cifar10 or env=imagenet"),
        ("env=cifar10 algo=ppo", "algo=supervised goes with env=cifar10"),
        ("env=cifar10 algo.network=alexnet", "needs larger images"),
        ("env=cifar10 env.data_dir=/no/such/(folder)", "/no/such/(folder)"),
        ("runtime=ray ray.address=127.0.0.1:1", "no Ray can be reached at 127.0.0.1:1"),
        ("runtime=ray ray.address=127.0.0.1", "HOST:PORT"),
        ("env=imagenet", "env.data_dir"),
        ("env=imagenet env.data_dir=~nobody_here/images", "nobody_here"),
        ("algo.hidden_sizes=[]", "must not be empty"),
        ("env=gym env.id=toys:Dimmers-v0 algo=td3", "no convolutions"),
        ("algo.hidden_sizes=[1e7,1e7]", "narrower"),
        ("algo.batch_size=1e12", "smaller batch"),
    ],
)
def test_bad_config_names_the_cause_and_the_fix(words, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        checks.check_feasible(compose.load(*words.split()))
    assert "\n" not in str(error.value)


def test_baseline_says_that_it_ignores_the_block():
    assert "ignores gst.block=2" in next(checks.notices(compose.load("gst=dense", "gst.block=2")))
    assert not list(checks.notices(compose.load()))


def test_every_key_is_documented():
    page = (TESTS.parent / "docs" / "config.md").read_text()
    assert [key for key in keys.known() if f"`{key}`" not in page] == []
