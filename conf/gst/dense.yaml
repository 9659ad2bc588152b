method: dense
