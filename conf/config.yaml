# docs/config.md describes every key. The defaults are on the fields of config/schema.py and of each algorithm's
# config.py, and a group's file holds only what differs from them.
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
        gst-run env=hopper init=RUN_DIR_OR_POLICY    start from trained weights
        gst-run command=eval path=RUN_DIR_OR_POLICY  score a policy [eval.episodes=N env.kwargs.KEY=V eval.video=true]
        gst-run command=report path=DIR              tables and plots over the runs below DIR [score=last5|auc]
        gst-run command=export path=RUN_DIR          write ONNX and plain safetensors, or C [format=c dtype=int8]
        gst-run command=inspect path=RUN_DIR         what each layer holds and costs [format=json plot=FILE.png]
        gst-run command=publish path=DIR store=URL   add a Hugging Face folder to a store [dtype=keep anchor=true]
        gst-run command=pull store=URL path=DIR      create that folder, or bring it to the newest version

      == Groups (choose with group=option) ==
      $APP_CONFIG_GROUPS
      == Config (change with key=value) ==
      $CONFIG
      Hydra's own flags: gst-run --hydra-help
