id: Humanoid-v5
