# From the top of the checkout:
#   ray job submit --runtime-env jobs/runtime_env.yaml -- python jobs/run.py DATA --out RUN
# The code comes from this upload, and the libraries from the nodes: see cluster.yaml or Dockerfile.
working_dir: .
# All but three folders, so that data, runs and virtual environments stay here under any name.
excludes: ["/*", "!/.", "!/raycxr", "!/jobs", "!/search_spaces", "__pycache__"]
