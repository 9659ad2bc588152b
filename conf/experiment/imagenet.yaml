title: ImageNet
about: AlexNet, dense and at B = 2. An epoch of ImageNet is 10,000 steps, and anything short of 90 shows early learning only.
arms:
  dense: gst=dense
  gst: gst=gst
budgets:
  smoke:
    - {env: imagenet, settings: "steps=2 algo.batch_size=4 algo.hidden_sizes=[64,64] eval.episodes=8", seeds: 1}
  desk:
    - {env: imagenet, settings: steps=300 eval.episodes=1000 eval.every_steps=60, seeds: 1}
  paper:
    - {env: imagenet, settings: steps=900000, seeds: 1}
