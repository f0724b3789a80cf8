apiVersion: v1
kind: Namespace
metadata:
  name: partita
  labels:
    # For the agent. The server would pass `restricted`.
    pod-security.kubernetes.io/enforce: privileged
---
# The server's. The agent has no account.
apiVersion: v1
kind: ServiceAccount
metadata: {name: partita, namespace: partita}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: partita}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch]
  # Binding conditions. Clusters after 1.34 also ask for whose devices.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [partita.dev]
    verbs: ["arbitrary-node:update"]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # For a pod whose devices were refused, which nothing else would move.
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # Its UID names the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: partita}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: partita}
subjects:
  - {kind: ServiceAccount, name: partita, namespace: partita}
