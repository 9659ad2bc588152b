title: CIFAR-10
about: ResNet-32, dense and at B = 2. An epoch is 391 steps, and five of the full 164 show early learning only.
arms:
  dense: gst=dense
  gst: gst=gst
budgets:
  smoke:
    - {env: cifar10, settings: steps=5 algo.batch_size=16 eval.episodes=100, seeds: 1}
  desk:
    - {env: cifar10, settings: steps=1955 eval.every_steps=391, seeds: 1}
  paper:
    - {env: cifar10, settings: steps=64000, seeds: 3}
