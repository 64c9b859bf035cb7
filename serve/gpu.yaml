# For a running cluster with GPUs: set `bundle`, then `serve deploy serve/gpu.yaml`.
# This file passes Serve's schema, but has never been launched on a GPU.
proxy_location: EveryNode
http_options:
  # Any other address needs RAYCXR_API_KEY in the nodes' environment, or `api_key_sha256` below.
  host: 127.0.0.1
  port: 8000
logging_config:
  enable_access_log: false # a client may put a file's name in a path
applications:
  - name: raycxr
    route_prefix: /
    import_path: raycxr.serving.graph:build
    args:
      bundle: /models/current # a bundle or a run that every node can read, or s3://...
      member_gpus: 0.16 # three members and, during an update, their replacements share one GPU
      batch_size: 16
      queue: 128
    deployments:
      - name: decoder # one decodes about 100 PNGs a second, fewer than a GPU can read
        autoscaling_config: {min_replicas: 2, max_replicas: 16, target_ongoing_requests: 2}
