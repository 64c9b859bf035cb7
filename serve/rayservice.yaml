# A KubeRay RayService. It has never been launched; only its Serve config is checked by the tests.
# It needs an image with raycxr installed, a bundle, and a key:
#   kubectl create secret generic raycxr --from-literal=api-key="$(openssl rand -hex 24)"
#   kubectl apply -f serve/rayservice.yaml
# The service raycxr-serve-svc then answers on port 8000, without TLS: put an ingress in front.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: raycxr
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0
      port: 8000
    logging_config:
      enable_access_log: false
    applications:
      - name: raycxr
        route_prefix: /
        import_path: raycxr.serving.graph:build
        args:
          bundle: s3://your-bucket/runs/pneumothorax
  rayClusterConfig:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          containers:
            - name: ray-head
              image: &image your-registry/raycxr:0.1.0
              env: &environment
                - name: RAYCXR_API_KEY
                  valueFrom:
                    secretKeyRef: {name: raycxr, key: api-key}
                # These two keep uploads out of the object store, and that store off the disk.
                - {name: RAY_max_direct_call_object_size, value: "268435456"}
                - {name: RAY_automatic_object_spilling_enabled, value: "false"}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_USAGE_STATS_REPORT_URL, value: disabled}
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - {name: serve, containerPort: 8000}
              resources:
                requests: {cpu: 1, memory: 4Gi}
                limits: {cpu: 2, memory: 4Gi}
    workerGroupSpecs:
      - groupName: readers
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray-worker
                image: *image
                env: *environment
                resources: # add nvidia.com/gpu: 1 to the limits, and the members will use it
                  requests: {cpu: 8, memory: 12Gi}
                  limits: {cpu: 8, memory: 12Gi}
