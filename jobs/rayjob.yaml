# The whole job on Kubernetes, with the KubeRay operator: `kubectl apply -f jobs/rayjob.yaml`.
# Fill in the values marked CHANGE. The image is built from the Dockerfile.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raycxr
spec:
  # CHANGE: the bucket
  entrypoint: raycxr run s3://BUCKET/nih --out s3://BUCKET/runs/first
  backoffLimit: 2 # if the head is lost, the same command on a new cluster goes on with the run
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2 # it tells raycxr how many GPUs there may be while there are none
      idleTimeoutSeconds: 300
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams: {num-cpus: "6"}
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/raycxr:0.1.0 # CHANGE
              envFrom: &keys
                - secretRef: {name: raycxr-bucket} # CHANGE: AWS_ACCESS_KEY_ID and the like
              resources:
                requests: {cpu: "8", memory: 32Gi}
                limits: {cpu: "8", memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 6
        rayStartParams: {}
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                envFrom: *keys
                resources:
                  requests: {cpu: "6", memory: 28Gi, nvidia.com/gpu: 1}
                  limits: {cpu: "6", memory: 28Gi, nvidia.com/gpu: 1}
