# A Ray cluster on Compute Engine that tidegate scales. See docs/gcp.md.
#
#   ray up deploy/examples/gcp.yaml      (from the top of the checkout, with your project_id below)
#
# Only the lines marked "tidegate" differ from a file for Ray's own autoscaler.
cluster_name: example
max_workers: 20
idle_timeout_minutes: 5

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: example-project

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      machineType: n2-standard-2
      disks: &disk
        - boot: true
          autoDelete: true
          initializeParams:
            diskSizeGb: 100
            sourceImage: projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts-amd64
  spot:
    resources: {CPU: 8} # `ray up` needs these. tidegate adds the memory.
    node_config:
      machineType: n2-standard-8
      scheduling: {provisioningModel: SPOT}
      disks: *disk
  on-demand:
    resources: {CPU: 8}
    node_config:
      machineType: n2-standard-8
      disks: *disk

metadata: # tidegate, optional
  tidegate:
    max_price_per_hour: 10

file_mounts:
  ~/tidegate: . # tidegate
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update && sudo apt-get install --yes python3-venv
  - test -d ~/ray || python3 -m venv ~/ray
  - ~/ray/bin/pip install 'ray[default]==2.61.0' google-api-python-client cryptography
  - grep -q ray/bin ~/.bashrc || echo 'export PATH="$HOME/ray/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; RAY_enable_autoscaler_v2=1 ray start --head --port=6379 --object-manager-port=8076 --no-monitor # tidegate
  - sh ~/tidegate/deploy/install.sh # tidegate

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
