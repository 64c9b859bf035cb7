"""Label tables, splits, tasks and the store."""
