# A Ray cluster on EC2 that tidegate scales. See docs/aws.md.
#
#   ray up deploy/examples/aws.yaml      (from the top of the checkout)
#
# Only the lines marked "tidegate" differ from a file for Ray's own autoscaler.
cluster_name: example
max_workers: 20
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  availability_zone: us-west-2a,us-west-2b,us-west-2c
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.large
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  spot:
    resources: {CPU: 8} # Optional: EC2 says what each type has.
    node_config:
      InstanceType: m6i.2xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
  on-demand:
    resources: {CPU: 8}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: *disk
  gpu:
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      BlockDeviceMappings: *disk

metadata: # tidegate, optional
  tidegate:
    max_price_per_hour: 10

file_mounts:
  ~/tidegate: . # tidegate
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update && sudo apt-get install --yes python3-venv
  - test -d ~/ray || python3 -m venv ~/ray
  - ~/ray/bin/pip install 'ray[default]==2.61.0' boto3
  - grep -q ray/bin ~/.bashrc || echo 'export PATH="$HOME/ray/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --object-manager-port=8076 --no-monitor # tidegate
  - sh ~/tidegate/deploy/install.sh # tidegate

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
