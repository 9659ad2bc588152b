title: Five MuJoCo tasks
about: >-
  TD3 at the defaults of the modern recipe. `dense` has the same networks untied and unpruned, a `narrow` dense network
  has about as many parameters as `gst` stores on average, and `iterative` prunes on the standard timetable. The defaults were
  tuned on Humanoid and HalfCheetah, and not on Hopper, Walker2d or Ant. The published returns are means over seeds on the v4 tasks, from the result files
  of Holiday-Robot/FlashSAC, whose networks are three times as large, and for SAC of dojeon-ai/SimbaV2.
goals: {hopper: 2000, walker2d: 3000, ant: 3000, halfcheetah: 5000, humanoid: 4000}
arms:
  dense: algo=td3 gst=dense
  gst: algo=td3 gst=gst
  narrow: algo=td3 gst=dense algo.hidden_sizes=[57,228,228] algo.learning_rate=6e-4
  iterative: algo=td3 gst=iterative
published:
  hopper:
    FlashSAC: {100_000: 2121, 200_000: 2061, 300_000: 3674}
    SAC: {100_000: 1103, 200_000: 2342, 300_000: 2160}
  walker2d:
    FlashSAC: {100_000: 3299, 200_000: 5311, 300_000: 6050}
    SAC: {100_000: 690, 200_000: 1946, 300_000: 2470}
  ant:
    FlashSAC: {100_000: 3196, 200_000: 5272, 300_000: 6087}
    SAC: {100_000: 747, 200_000: 2296, 300_000: 3532}
  halfcheetah:
    FlashSAC: {100_000: 9815, 200_000: 10835, 300_000: 11481, 500_000: 12162, 1_000_000: 14465}
    SAC: {100_000: 6156, 200_000: 7679, 300_000: 8593, 500_000: 9838, 1_000_000: 11321}
  humanoid:
    FlashSAC: {100_000: 6138, 200_000: 9640, 300_000: 10570, 500_000: 11368, 1_000_000: 12606}
    SAC: {100_000: 632, 200_000: 994, 300_000: 3015, 500_000: 3275, 1_000_000: 4826}
budgets:
  smoke:
    - env: hopper
      settings: >-
        steps=110 algo.warmup_steps=100 algo.batch_size=16 algo.buffer_size=1000 env.max_episode_steps=10
        eval.episodes=1 eval.every_steps=55
      seeds: 1
      arms: gst narrow
  desk:
    - {env: hopper, settings: steps=300000, seeds: 3, arms: dense gst narrow}
    - {env: walker2d, settings: steps=300000, seeds: 3, arms: dense gst narrow}
    - {env: ant, settings: steps=300000, seeds: 3, arms: dense gst}
    - {env: ant, settings: "algo.hidden_sizes=[61,244,244] steps=300000", seeds: 3, arms: narrow}
    - {env: halfcheetah, settings: steps=300000, seeds: 3, arms: dense gst iterative}
    - {env: halfcheetah, settings: "algo.hidden_sizes=[59,236,236] steps=300000", seeds: 3, arms: narrow}
    - {env: humanoid, settings: steps=500000, seeds: 3, arms: dense gst}
    - {env: humanoid, settings: "algo.hidden_sizes=[51,204,204] steps=500000", seeds: 3, arms: narrow}
  paper:
    - {env: hopper, settings: steps=1000000, seeds: 10, arms: dense gst narrow}
    - {env: walker2d, settings: steps=1000000, seeds: 10, arms: dense gst narrow}
    - {env: ant, settings: steps=1000000, seeds: 10, arms: dense gst}
    - {env: ant, settings: "algo.hidden_sizes=[61,244,244] steps=1000000", seeds: 10, arms: narrow}
    - {env: halfcheetah, settings: steps=1000000, seeds: 10}
    - {env: humanoid, settings: steps=1000000, seeds: 10, arms: dense gst}
    - {env: humanoid, settings: "algo.hidden_sizes=[51,204,204] steps=1000000", seeds: 10, arms: narrow}
