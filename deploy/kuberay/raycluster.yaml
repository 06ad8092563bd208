# tidegate in the container that KubeRay reserves for the autoscaler, with its log on a volume.
# The operator then grants the permissions, passes on Ray's token, and never picks a pod to delete.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: example-tidegate
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: example
  annotations:
    tidegate/settings: |
      prices: {cpu: 0.38, gpu: 1.21}  # $ per pod and hour
      pending_timeout_s: 300          # how long a pod may wait for a machine
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    image: registry.example/tidegate:0.1.0 # Built from Containerfile.
    version: v2 # Has Ray pass `request_resources` on, and show tidegate's view in `ray status`.
    idleTimeoutSeconds: 60
    env:
      - {name: TIDEGATE_KEEP_GB, value: "3"}
    volumeMounts:
      - {name: tidegate, mountPath: /var/lib/tidegate}
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 1Gi}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        securityContext: {fsGroup: 100, fsGroupChangePolicy: OnRootMismatch}
        containers:
          - name: ray-head
            image: rayproject/ray:2.61.0
            resources:
              limits: {cpu: 2, memory: 8Gi}
        volumes:
          - name: tidegate
            persistentVolumeClaim: {claimName: example-tidegate}
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 50
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              resources:
                limits: {cpu: 8, memory: 30Gi}
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0-gpu
              resources:
                limits: {cpu: 7, memory: 28Gi, nvidia.com/gpu: 1}
