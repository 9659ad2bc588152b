"""Numbered weights in a folder or a bucket. docs/store-format.md has the layout."""
