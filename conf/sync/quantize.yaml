mode: quantize
dtype: fp32 # bf16 would round most of these small steps away, and save bytes only in anchors
