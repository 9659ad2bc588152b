mode: topk
