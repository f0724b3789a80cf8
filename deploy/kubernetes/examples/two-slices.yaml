# Each container gets only the request that it names.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-slices}
spec:
  spec:
    devices:
      requests:
        - name: large
          exactly:
            deviceClassName: mig.partita.dev
            selectors:
              - cel: {expression: 'device.capacity["partita.dev"].memory.compareTo(quantity("16Gi")) >= 0'}
        - name: small
          exactly: {deviceClassName: mig-1g.5gb.partita.dev}
---
apiVersion: v1
kind: Pod
metadata: {name: two-slices}
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: two-slices}
  containers:
    - name: trainer
      image: debian:12-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: devices, request: large}]
    - name: monitor
      image: debian:12-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: devices, request: small}]
