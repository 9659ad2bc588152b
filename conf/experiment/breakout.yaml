title: Breakout
about: >-
  A2C, dense and at the paper's B = 2 and S_shift = 1. A million steps show early learning only: published runs score
  about 2 by then, and 280 after ten million.
arms:
  dense: gst=dense
  gst: gst=gst
budgets:
  smoke:
    - {env: breakout, settings: steps=200 algo.envs=2 env.max_episode_steps=100 eval.episodes=1, seeds: 1}
  desk:
    - {env: breakout, settings: steps=1000000 eval.every_steps=100000, seeds: 1}
  paper:
    - {env: breakout, settings: steps=10000000, seeds: 5}
