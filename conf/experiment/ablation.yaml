title: What a tied Humanoid needs
about: >-
  `gst` is TD3 at the defaults. `cubic` prunes to the same limit on the standard timetable, and `unpruned` not at all.
  `mlp` has three plain layers of about as many values, on normalised observations, in place of the residual network, its
  norms and its unit rows. `mlp_one_value` also has the squared error in place of bins, and so a smaller last layer.
  `fresh_noise` draws its exploration at every step, and `no_penalty` lets the actions saturate.
goals: {humanoid: 4000}
arms:
  gst: algo=td3 gst=gst
  cubic: algo=td3 gst=gst gst.prune.schedule=cubic
  unpruned: algo=td3 gst=circulant
  mlp: algo=td3 gst=gst algo.network=mlp algo.hidden_sizes=[264,264,264] algo.normalize_observations=true
  mlp_one_value: algo=td3 gst=gst algo.network=mlp algo.hidden_sizes=[264,264,264] algo.normalize_observations=true algo.bins=1
  fresh_noise: algo=td3 gst=gst algo.noise_hold_steps=1
  no_penalty: algo=td3 gst=gst algo.saturation_penalty=0
budgets:
  smoke:
    - env: humanoid
      settings: >-
        steps=110 algo.warmup_steps=100 algo.batch_size=16 algo.buffer_size=1000 env.max_episode_steps=10
        eval.episodes=1 eval.every_steps=55
      seeds: 1
      arms: gst mlp
  desk:
    - {env: humanoid, settings: steps=200000, seeds: 3}
  paper:
    - {env: humanoid, settings: steps=1000000, seeds: 10}
