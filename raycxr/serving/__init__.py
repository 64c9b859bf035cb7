"""The HTTP interface and the deployment graph."""
