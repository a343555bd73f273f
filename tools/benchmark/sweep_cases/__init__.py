"""The cases of sweep.py, by family. Shapes are odd on purpose: no kernel was tuned to them."""
