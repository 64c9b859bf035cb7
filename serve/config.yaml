# For a running cluster of CPUs: set `bundle`, then `serve deploy serve/config.yaml`.
# Every node needs raycxr installed. docs/serving.md lists the other `args`.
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
      member_gpus: 0
    # Each deployment scales on its own: gateway, decoder, and member-1 (the smallest images),
    # member-2 and so on, up to six. The limits default to what the cluster holds. To set one:
    # deployments:
    #   - name: member-3
    #     autoscaling_config: {min_replicas: 2, max_replicas: 8, target_ongoing_requests: 2}
