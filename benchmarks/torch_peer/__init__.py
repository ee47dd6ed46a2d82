"""The workloads of `lockstep bench` in PyTorch, made as fast as PyTorch allows."""
