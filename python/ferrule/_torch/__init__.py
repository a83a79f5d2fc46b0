"""The PyTorch importer. Every module here but `archive` imports PyTorch, so none is loaded until needed."""
