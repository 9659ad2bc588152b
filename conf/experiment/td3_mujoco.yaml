# docs/experiments.md describes these files.
title: TD3 on MuJoCo
about: >-
  Every arm has the classic recipe, and `gst` its tuned settings. The other tied arms follow the paper's rule as we reconstruct it, and a number
  at the end of their names is B or S_shift. `iterative` prunes on the standard
  timetable. A `narrow` dense network, named for its width, has about as many parameters as `gst` stores on average. We run the v5 tasks,
  since the paper's v2 no longer install; Humanoid-v5 has 348 observations.
goals: {halfcheetah: 5000, humanoid: 2000}
arms:
  dense: gst=dense
  iterative: gst=iterative
  iterative_early: gst=iterative gst.prune.start_step=10000 gst.prune.end_step=300000 gst.prune.max_sparsity=0.9
  gst: gst=gst
  plain: gst=plain
  narrow_116: gst=dense algo.hidden_sizes=[116,116]
  narrow_76: gst=dense algo.hidden_sizes=[76,76]
  circulant_2: gst=circulant gst.block=2
  circulant_4: gst=circulant gst.conversion=release
  tied_cubic: gst=plain gst.prune.schedule=cubic
  plain_0.25: gst=plain gst.s_shift=0.25
  plain_0.5: gst=plain gst.s_shift=0.5
  friendly_0.25: gst=plain gst.conversion=block4_friendly_block2 gst.s_shift=0.25
  friendly_0.5: gst=plain gst.conversion=block4_friendly_block2 gst.s_shift=0.5
  block_2: gst=plain gst.block=2
  block_2_0: gst=plain gst.block=2 gst.s_shift=0
  block_2_0.25: gst=plain gst.block=2 gst.s_shift=0.25
  block_2_0.5: gst=plain gst.block=2 gst.s_shift=0.5
budgets:
  smoke:
    - env: halfcheetah
      settings: &short >-
        algo=td3 recipe=classic steps=400 algo.warmup_steps=200 algo.batch_size=32 algo.buffer_size=1000 env.max_episode_steps=20
        gst.prune.every_steps=20 eval.episodes=1 eval.every_steps=80
      seeds: 1
      arms: dense iterative gst narrow_116
    - {env: humanoid, settings: *short, seeds: 1, arms: dense gst friendly_0.25}
  desk:
    - {env: halfcheetah, settings: algo=td3 recipe=classic steps=200000, seeds: 5, arms: dense iterative gst narrow_116}
    - {env: humanoid, settings: algo=td3 recipe=classic steps=500000, seeds: 3, arms: dense gst friendly_0.25}
  paper:
    - {env: halfcheetah, settings: algo=td3 recipe=classic steps=1000000, seeds: 10, arms: narrow_116}
    - {env: humanoid, settings: algo=td3 recipe=classic steps=1000000, seeds: 10, arms: narrow_76}
    - env: halfcheetah
      settings: algo=td3 recipe=classic steps=1000000
      seeds: 10
      arms: &grid >-
        dense iterative iterative_early gst plain circulant_2 circulant_4 tied_cubic plain_0.25 plain_0.5 friendly_0.25
        friendly_0.5 block_2 block_2_0 block_2_0.25 block_2_0.5
    - {env: humanoid, settings: algo=td3 recipe=classic steps=1000000, seeds: 10, arms: *grid}
