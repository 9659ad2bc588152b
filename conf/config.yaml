# docs/config.md describes every key. A group's file holds only what differs from here.
defaults:
  - _self_
  - algo: td3
  - gst: gst
  - sync: pulse
  - recipe: classic
  - env: halfcheetah # after the groups whose option a task may choose
  - optional learner: ${recipe}_${algo}
  - optional preset: ${env}_${algo}
  - optional tuned: ${recipe}_${env}_${algo}_${gst} # what the baselines and gst=plain must not get
  - tune: null
  - override hydra/job_logging: disabled

recipe: classic # stays so for an algorithm that has no other
steps: 1_000_000
seed: 0
threads: 1
device: cpu
fast_path: true
runtime: local
workers: 1

env:
  id: null
  max_episode_steps: null
  kwargs: {}
  data_dir: null

gst:
  block: 4
  s_shift: 1.0
  conversion: auto
  layers:
    first: auto
    last: false
  prune:
    schedule: reward
    start_step: null
    earliest_step: 0
    end_step: null
    every_steps: 2000
    step: 0.02
    max_sparsity: 0.8
    window_episodes: 5
    regrow: 0.0
  actor: {block: null, max_sparsity: null}
  critic: {block: null, max_sparsity: null}

sync:
  dtype: bf16
  every_updates: 1
  encoding: entropy
  blocking: true
  compute_ms: 5.0
  max_attempts: 200
  link:
    mbit_per_s: null
    latency_ms: 0.0
    loss: 0.0
    corruption: 0.0
    duplication: 0.0
    reordering: 0.0
  error_feedback: true
  keep: 0.01
  threshold: 1.0e-3

eval:
  episodes: 10
  sample: null
  every_steps: 10_000

log:
  every_steps: 1000

checkpoint:
  every_steps: 10_000

ray:
  address: null

hydra:
  job:
    name: gst-run
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-${hydra:runtime.choices.env}-${run_id:}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}-sweep-${run_id:}
  help:
    app_name: gst-run
    template: |
      gst-run trains reinforcement-learning policies with compressed weights.

        gst-run env=humanoid algo=td3 gst.block=4    train
        gst-run -m gst.block=2,4 seed=0,1,2          sweep [hydra/launcher=joblib]
        gst-run -m experiment=NAME                   a paper's table [budget=smoke|desk|paper dry_run=true]
        gst-run resume=RUN_DIR [steps=N]             continue a run
        gst-run command=eval path=RUN_DIR_OR_POLICY  score a policy [eval.episodes=N seed=N eval.video=true]
        gst-run command=report path=DIR              tables and plots over the runs below DIR
        gst-run command=export path=RUN_DIR          write ONNX and plain safetensors

      == Groups (choose with group=option) ==
      $APP_CONFIG_GROUPS
      == Config (change with key=value) ==
      $CONFIG
      Hydra's own flags: gst-run --hydra-help
