id: Hopper-v5
