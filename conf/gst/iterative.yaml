method: iterative
prune:
  schedule: cubic
