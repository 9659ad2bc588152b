"""`init=`: a learner that starts from trained weights."""
