title: What PULSE saves on the link
about: >-
  GRPO on sums at a learning rate of 3e-6, with full bf16 syncs and with patches. The learner blocks on a simulated link
  of the paper's 0.2 Gbit/s, and a step counts as 8 s of compute, or 50 s for the 7B model. The model and the task are
  not the paper's, so a smaller patch is no victory over its codec.
arms:
  dense: sync=dense
  pulse: sync=pulse
budgets:
  smoke:
    - {env: arithmetic, settings: steps=2 eval.episodes=8 sync.link.mbit_per_s=200, seeds: 1}
  desk:
    - {env: arithmetic, settings: steps=40 sync.link.mbit_per_s=200, seeds: 1}
  paper:
    - env: arithmetic
      settings: steps=400 sync.link.mbit_per_s=200 sync.compute_ms=50000 algo.model=Qwen/Qwen2.5-7B-Instruct
      seeds: 1
