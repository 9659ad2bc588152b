# @package _global_
# conf/learner/ has what a recipe changes in each algorithm.
