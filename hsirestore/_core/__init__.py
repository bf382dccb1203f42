"""What every package shares: checks, devices, windows, resampling and algebra on bands.

This file imports nothing, so that `io` and the command line can use the checks without loading torch.
"""
