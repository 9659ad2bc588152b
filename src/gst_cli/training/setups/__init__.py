"""For each kind of task: its learner, workers, evaluation and policy file."""
