"""Statistics, tables and plots over a folder of runs. It needs no PyTorch. docs/report.md is its manual."""
