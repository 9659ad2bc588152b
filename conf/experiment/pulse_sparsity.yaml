title: How many weights a GRPO step changes
about: >-
  GRPO on sums; an arm names the model and the learning rate. The shares are of bf16 values, as means over spans that
  lie end to end. The paper updated bf16 weights directly, on another task, where we round a dithered fp32 master copy.
arms:
  smollm2_135m_1e-6: algo.learning_rate=1e-6
  smollm2_135m_3e-6: algo.learning_rate=3e-6
  qwen2.5_0.5b_3e-6: algo.learning_rate=3e-6
  qwen2.5_1.5b_3e-6: algo.learning_rate=3e-6
  qwen2.5_1.5b_1e-6: algo.learning_rate=1e-6
  qwen2.5_7b_3e-6: algo.learning_rate=3e-6
budgets:
  smoke:
    - {env: arithmetic, settings: steps=2 eval.episodes=8, seeds: 1, arms: smollm2_135m_1e-6 smollm2_135m_3e-6}
  desk:
    - {env: arithmetic, settings: steps=40, seeds: 1, arms: smollm2_135m_1e-6 smollm2_135m_3e-6}
  paper:
    - {env: arithmetic, settings: steps=400 algo.model=Qwen/Qwen2.5-0.5B-Instruct, seeds: 3, arms: qwen2.5_0.5b_3e-6}
    - {env: arithmetic, settings: steps=400 algo.model=Qwen/Qwen2.5-1.5B-Instruct, seeds: 3, arms: qwen2.5_1.5b_3e-6 qwen2.5_1.5b_1e-6}
    - {env: arithmetic, settings: steps=400 algo.model=Qwen/Qwen2.5-7B-Instruct, seeds: 3, arms: qwen2.5_7b_3e-6}
