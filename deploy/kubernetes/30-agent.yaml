# It runs on nodes with the label partita.dev/agent=true, and needs the Secret `partita-agent` (join-token, ca.crt).
apiVersion: v1
kind: ConfigMap
metadata: {name: partita-agent, namespace: partita}
data:
  agent.yaml: |
    server: https://partita.partita.svc:7878
    # With the GPU operator's driver:
    # driver_root: /run/nvidia/driver
    # One that matches nothing on a node gets a warning there, and does no harm.
    rules:
      - match: {kind: gpu, pci_id: "10de:*"}
        managed: true
      - match: {kind: fpga}
        managed: true
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: partita-agent, namespace: partita}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: partita-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: partita-agent}
    spec:
      nodeSelector: {partita.dev/agent: "true"}
      # A pod cannot finish without the plugin, so it outlasts the others.
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      automountServiceAccountToken: false
      enableServiceLinks: false
      # It must see the host's processes and interfaces, to keep off what they use.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: agent
          image: registry.example.org/partita:0.1.0
          args:
            - agent
            - --node=$(NODE_NAME)
            - --root=/host
            - --kubelet-dir=/var/lib/kubelet
            - --settings=/etc/partita/settings/agent.yaml
            - --ca=/etc/partita/secrets/ca.crt
            - --join-token-file=/etc/partita/secrets/join-token
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # For /sys, /dev, /proc, the vendors' drivers, /run/cdi and the journal in /var/lib/partita.
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: settings, mountPath: /etc/partita/settings, readOnly: true}
            - {name: secrets, mountPath: /etc/partita/secrets, readOnly: true}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: registry
          hostPath: {path: /var/lib/kubelet/plugins_registry, type: Directory}
        - name: settings
          configMap: {name: partita-agent}
        - name: secrets
          secret: {secretName: partita-agent, defaultMode: 256}  # 0400
