"""Exports a module from PyTorch. Only `lockstep.from_torch` imports this, and so PyTorch."""
