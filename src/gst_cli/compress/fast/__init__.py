"""The CPU fast path: products in a basis where a tied block is diagonal, on kernels compiled for this processor."""
