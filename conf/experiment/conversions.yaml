title: Conversions and pruning schedules
about: >-
  The tied arms start at B = 4 under the plain rule, with pruning steps of 0.04 so that a short run shifts too. Four
  shift at a sparsity of 0.25, each by the conversion that names it. `tied_cubic` and `iterative` prune on the standard
  timetable, and `untied_reward` by the reward.
arms:
  dense: gst=dense
  no_shift: gst=plain gst.prune.step=0.04
  release: gst=plain gst.prune.step=0.04 gst.s_shift=0.25 gst.conversion=release
  projection: gst=plain gst.prune.step=0.04 gst.s_shift=0.25 gst.conversion=projection
  block4_friendly_block2: gst=plain gst.prune.step=0.04 gst.s_shift=0.25 gst.conversion=block4_friendly_block2
  block2_friendly_block4: gst=plain gst.prune.step=0.04 gst.s_shift=0.25 gst.conversion=block2_friendly_block4
  tied_cubic: gst=plain gst.prune.schedule=cubic
  iterative: gst=iterative
  untied_reward: gst=plain gst.prune.step=0.04 gst.block=1
budgets:
  smoke:
    - env: halfcheetah
      settings: >-
        algo=td3 recipe=classic steps=300 algo.warmup_steps=100 algo.batch_size=32 algo.buffer_size=1000 algo.hidden_sizes=[64,64]
        env.max_episode_steps=10 gst.prune.every_steps=10 gst.prune.step=0.25 gst.prune.window_episodes=1 eval.episodes=1
      seeds: 1
  desk:
    - {env: halfcheetah, settings: algo=td3 recipe=classic steps=50000 eval.every_steps=5000, seeds: 3}
  paper:
    - {env: halfcheetah, settings: algo=td3 recipe=classic steps=1000000, seeds: 10}
    - {env: humanoid, settings: algo=td3 recipe=classic steps=1000000, seeds: 10}
