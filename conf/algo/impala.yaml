# @package _global_
algo:
  name: impala
sync:
  blocking: false
