"""Importers: code that is written for another framework, as a function of tensors."""
