# @package _global_
# gst-run -m tune=gst env=pendulum
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    direction: maximize
    n_trials: 20
    n_jobs: 2 # trials that are chosen at a time
    sampler:
      seed: 0 # so that the same command takes up an interrupted search
    params:
      algo.learning_rate: tag(log, interval(1e-4, 3e-3))
      gst.prune.step: interval(0.01, 0.1)
      gst.block: choice(2, 4)
