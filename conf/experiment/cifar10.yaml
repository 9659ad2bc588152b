title: CIFAR-10
about: >-
  ResNet-32, dense and at B = 2. An epoch is 391 steps. `paper` has the usual 164 epochs. `desk` has 40, over which the
  rate falls evenly, with five times the weight decay and with a ceiling on pruning that aims at the paper's CR.
arms:
  dense: gst=dense
  gst: gst=gst
budgets:
  smoke:
    - {env: cifar10, settings: steps=5 algo.batch_size=16 eval.episodes=100, seeds: 1}
  desk:
    - env: cifar10
      settings: >-
        steps=15640 algo.anneal_steps=15640 algo.decay_steps=[] algo.weight_decay=5e-4 gst.prune.every_steps=100
        gst.prune.window_episodes=100 gst.prune.max_sparsity=0.42 eval.every_steps=1955
      seeds: 1
  paper:
    - {env: cifar10, settings: steps=64000, seeds: 3}
