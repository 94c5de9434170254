"""Family-wise error and power of prepsig's tests. See docs/benchmarks.md#calibration."""
