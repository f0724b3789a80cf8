apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: mig}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: mig-1g.5gb.partita.dev}
---
apiVersion: v1
kind: Pod
metadata: {name: mig}
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: mig}
  containers:
    - name: main
      image: debian:12-slim
      command: [nvidia-smi, -L]
      resources:
        claims: [{name: devices}]
