"""Intervals, subgroups and baselines; the report and its plots."""
