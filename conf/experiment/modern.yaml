title: The modern recipe
about: >-
  `gst` is TD3 at the defaults, and `dense` the same networks untied and unpruned. A `narrow` dense network, named for its
  width, has about as many parameters as `gst` stores on average. `sac` is `gst` with SAC, `xor16` has networks twice as
  wide in blocks of 16, and `friendly` shifts to B = 2 at a sparsity of 0.25, as the paper's best Humanoid does. `regrow`
  swaps a twentieth of the live values at each check, and `classic_dense` is the textbook learner.
goals: {halfcheetah: 5000, humanoid: 4000}
arms:
  dense: algo=td3 gst=dense
  gst: algo=td3 gst=gst
  narrow_51: algo=td3 gst=dense algo.hidden_sizes=[51,204,204] algo.learning_rate=6e-4
  narrow_57: algo=td3 gst=dense algo.hidden_sizes=[57,228,228]
  sac: algo=sac gst=gst
  xor16: algo=td3 gst=gst gst.block=16 gst.conversion=xor gst.layers.first=true algo.hidden_sizes=[256,1024,1024]
  friendly: algo=td3 gst=gst gst.conversion=block4_friendly_block2 gst.s_shift=0.25
  regrow: algo=td3 gst=gst gst.prune.regrow=0.05
  classic_dense: algo=td3 gst=dense recipe=classic
budgets:
  smoke:
    - env: halfcheetah
      settings: &short >-
        steps=130 algo.warmup_steps=100 algo.batch_size=16 algo.buffer_size=1000 env.max_episode_steps=10
        gst.prune.every_steps=10 eval.episodes=1 eval.every_steps=65
      seeds: 1
      arms: dense gst sac
    - {env: humanoid, settings: *short, seeds: 1, arms: dense gst friendly}
  desk:
    - {env: humanoid, settings: steps=500000, seeds: 3, arms: dense gst narrow_51 sac xor16 friendly}
    - {env: halfcheetah, settings: steps=200000, seeds: 5, arms: dense gst narrow_57 regrow}
  paper:
    - {env: humanoid, settings: steps=1000000, seeds: 10, arms: dense gst narrow_51 sac xor16 friendly regrow classic_dense}
    - {env: halfcheetah, settings: steps=1000000, seeds: 10, arms: dense gst narrow_57 sac xor16 regrow classic_dense}
