title: Lossy syncs at equal bytes
about: >-
  TD3 with tied, unpruned weights. `pulse` syncs at every policy update. The other arms send about as many bytes as
  `sign`, which has no setting for its size: `pulse_seldom` and `quantize` by syncing seldom, and the rest by sending
  part of each change, with error feedback. They were matched on 50,000 steps of seed 100, so read the traffic of a
  longer run before comparing. The return is that of the acting copy.
arms:
  pulse: gst=circulant sync=pulse
  pulse_seldom: gst=circulant sync=pulse sync.every_updates=700
  topk: gst=circulant sync=topk sync.every_updates=100 sync.keep=0.067
  layerwise: gst=circulant sync=layerwise sync.every_updates=100 sync.keep=0.067
  threshold: gst=circulant sync=threshold sync.every_updates=100 sync.threshold=0.032
  adaptive: gst=circulant sync=adaptive sync.every_updates=100 sync.threshold=0.032 sync.link.mbit_per_s=0.027
  sign: gst=circulant sync=sign sync.every_updates=100
  quantize: gst=circulant sync=quantize sync.every_updates=600
budgets:
  smoke:
    - env: halfcheetah
      settings: >-
        algo=td3 recipe=classic steps=200 algo.warmup_steps=100 algo.batch_size=32 algo.buffer_size=1000 algo.hidden_sizes=[64,64]
        env.max_episode_steps=20 sync.every_updates=10 eval.episodes=1
      seeds: 1
      arms: pulse topk layerwise threshold adaptive sign quantize
  desk:
    - {env: halfcheetah, settings: algo=td3 recipe=classic steps=50000 eval.every_steps=5000, seeds: 3}
  paper:
    - {env: halfcheetah, settings: algo=td3 recipe=classic steps=1000000, seeds: 10}
