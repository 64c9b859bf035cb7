"""The work of a run's stages, and what they share: its folder, cohort and cluster."""
