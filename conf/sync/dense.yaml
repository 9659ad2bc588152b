mode: dense
