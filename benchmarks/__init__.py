"""Speed and quality benchmarks, and the recipes that trained the shipped weights."""
