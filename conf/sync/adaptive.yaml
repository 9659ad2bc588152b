mode: adaptive
link:
  mbit_per_s: 1.0
