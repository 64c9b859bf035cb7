# For a cluster that has GPUs, or whose autoscaler may start them: set `bundle`, then
# `serve deploy serve/gpu.yaml`. docs/clusters.md says where this file has been run.
proxy_location: EveryNode
http_options:
  # Any other address needs RAYCXR_API_KEY in the nodes' environment, or `api_key_sha256` below.
  host: 127.0.0.1
  port: 8000
logging_config:
  enable_access_log: false # a client may put a file's name in a path
controller_options: # Serve's proxies inherit these. They bound uploads, and keep them off the disk.
  runtime_env:
    env_vars:
      RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: raycxr.serving.admission.middlewares
      RAY_max_direct_call_object_size: "268435456"
      RAY_task_rpc_inlined_bytes_limit: "268435456"
applications:
  - name: raycxr
    route_prefix: /
    import_path: raycxr.serving.graph:build
    args:
      bundle: /models/current # a bundle or a run that every node can read, or s3://...
      member_gpus: 0.08 # six members and, during an update, their replacements share one GPU
      batch_size: 16
      queue: 128
    # The limits on replicas follow the node types that the autoscaler may start.
