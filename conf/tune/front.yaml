# @package _global_
# gst-run -m tune=front env=pendulum
defaults:
  - override /hydra/sweeper: optuna

tune:
  seeds: 3

hydra:
  sweeper:
    direction: [maximize, maximize] # the final return, and the average CR
    n_trials: 20
    n_jobs: 2 # trials that are chosen at a time
    sampler:
      seed: 0 # so that the same command takes up an interrupted search
    params:
      gst.block: choice(2, 4, 8, 16)
      gst.prune.step: interval(0.01, 0.2)
      gst.prune.max_sparsity: interval(0.0, 0.95)
