# An autoscaling cluster on AWS: `ray up cluster.yaml`, from the top of the checkout.
# Fill in the three values marked CHANGE. docs/clusters.md explains them.
cluster_name: raycxr
max_workers: 6
upscaling_speed: 6
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # terminate them, so that no disk keeps patients' pixels
  # Ray's own security group admits SSH and the cluster's nodes, and nothing else.

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: raycxr

head_node_type: head
available_node_types:
  head:
    # It ingests and directs. Two of its eight cores are left to the driver and to Ray.
    resources: {CPU: 6}
    node_config:
      InstanceType: m6i.2xlarge
      ImageId: &image ami-00000000000000000 # CHANGE: a Deep Learning Base GPU AMI, driver 580+
      IamInstanceProfile:
        Name: raycxr-head # CHANGE: may start instances, pass the workers' role and use the bucket
      # For the image, and a node's copy of the pixels that it trains on: 53 GB for ChestX-ray14.
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 6
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      IamInstanceProfile:
        Name: raycxr-worker # CHANGE: may use the bucket
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk

# Only what the install needs.
file_mounts:
  ~/raycxr/raycxr: raycxr
  ~/raycxr/search_spaces: search_spaces
  ~/raycxr/pyproject.toml: pyproject.toml
  ~/raycxr/constraints.txt: constraints.txt
  ~/raycxr/README.md: README.md
  ~/raycxr/LICENSE: LICENSE
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # torch.compile needs a C compiler.
  - command -v gcc || (sudo apt-get update && sudo apt-get install -y gcc libc6-dev)
  # With the constraints, a worker that starts next week gets the same torch as the head.
  - pip install -c ~/raycxr/constraints.txt "ray==2.61.0" boto3 ~/raycxr
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  # The dashboard runs any code that it is sent. Reach it with `ray dashboard cluster.yaml`.
  - >-
    ulimit -n 65536; ray start --head --port=6379 --object-manager-port=8076
    --autoscaling-config=~/ray_bootstrap_config.yaml --dashboard-host=127.0.0.1
    --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
