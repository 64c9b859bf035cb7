"""The record of trials, and the tuner."""
