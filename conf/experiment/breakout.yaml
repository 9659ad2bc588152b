title: Breakout
about: >-
  A2C, dense and at the paper's B = 2 and S_shift = 1. Published runs of dense A2C score about 280 after ten million steps.
arms:
  dense: gst=dense
  gst: gst=gst
budgets:
  smoke:
    - {env: breakout, settings: steps=200 algo.envs=2 env.max_episode_steps=100 eval.episodes=1, seeds: 1}
  desk:
    - {env: breakout, settings: steps=10000000 eval.every_steps=1000000 eval.episodes=30, seeds: 3}
  paper:
    - {env: breakout, settings: steps=10000000, seeds: 5}
