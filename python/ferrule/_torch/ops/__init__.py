"""Converters for ATen's operators, a file for each family. `Node` says how one is called."""
