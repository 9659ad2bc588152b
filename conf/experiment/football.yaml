title: Google Research Football
about: >-
  PPO, dense and at the paper's B = 4 and S_shift = 1. The return counts goals, without the checkpoint rewards that the
  learner also earns, so 1 is the most. We do not know the paper's scenario;
  this one is the academy's easiest.
arms:
  dense: gst=dense
  gst: gst=gst
budgets:
  smoke:
    - {env: football, settings: steps=64 algo.envs=1 algo.rollout_steps=32 env.max_episode_steps=30 eval.episodes=1, seeds: 1}
  desk:
    - {env: football, settings: steps=300000, seeds: 3}
  paper:
    - {env: football, settings: steps=2000000, seeds: 5}
