# tidegate as a sidecar of your own, under rbac.yaml, with its log in an outside NATS.
# The Secret `example-tidegate` holds `nats-url`, and `ray-token` for Ray's token authentication.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: example
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: false
  autoscalerOptions:
    idleTimeoutSeconds: 60
  headGroupSpec:
    rayStartParams: {num-cpus: "0", no-monitor: "true"}
    template:
      spec:
        serviceAccountName: tidegate
        containers:
          - name: ray-head
            image: rayproject/ray:2.61.0
            env:
              - {name: RAY_enable_autoscaler_v2, value: "1"}
              - &auth {name: RAY_AUTH_MODE, value: token}
              - &token
                name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: example-tidegate, key: ray-token}}
            resources:
              limits: {cpu: 2, memory: 8Gi}
          - name: tidegate
            image: registry.example/tidegate:0.1.0 # Built from Containerfile.
            env:
              - *auth
              - *token
              - name: RAY_CLUSTER_NAME
                valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/cluster']"}}
              - name: TIDEGATE_NATS
                valueFrom: {secretKeyRef: {name: example-tidegate, key: nats-url}}
            resources:
              requests: {cpu: 500m, memory: 512Mi}
              limits: {memory: 1Gi}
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
              env: [*auth, *token]
              resources:
                limits: {cpu: 8, memory: 30Gi}
