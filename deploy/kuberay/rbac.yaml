# All that tidegate may do in Kubernetes. Apply it in the RayCluster's namespace.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidegate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate
rules:
  - apiGroups: [ray.io]
    resources: [rayclusters]
    resourceNames: [example] # Your RayCluster's name.
    verbs: [get, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tidegate}
subjects:
  - {kind: ServiceAccount, name: tidegate}
