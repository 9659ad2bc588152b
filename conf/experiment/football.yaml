title: Google Research Football
about: >-
  PPO, dense and at the paper's B = 4 and S_shift = 1. The return counts goals, without the checkpoint rewards that the
  learner also earns, so 1 is the most. We do not know the paper's scenario. Ours has a keeper to beat. Both arms
  normalise their observations and have a learning rate of 3e-4, settings that were tried on dense alone, on seed 100.
  Evaluation samples its actions, as training does: the score of the likeliest ones swings from one evaluation to the next.
arms:
  dense: gst=dense
  gst: gst=gst
budgets:
  smoke:
    - {env: football, settings: steps=64 algo.envs=1 algo.rollout_steps=32 env.max_episode_steps=30 eval.episodes=1, seeds: 1}
  desk:
    - env: football
      settings: >-
        env.id=academy_run_to_score_with_keeper algo.normalize_observations=true algo.learning_rate=3e-4
        steps=500000 eval.episodes=200 eval.sample=true
      seeds: 3
  paper:
    - env: football
      settings: >-
        env.id=academy_run_to_score_with_keeper algo.normalize_observations=true algo.learning_rate=3e-4
        steps=2000000 eval.episodes=200 eval.sample=true
      seeds: 5
