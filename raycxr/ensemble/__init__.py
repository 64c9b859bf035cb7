"""Combining members, calibration, thresholds and the bundle."""
