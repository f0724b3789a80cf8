# The catalogue must have a bitstream with this function.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: function}
spec:
  spec:
    devices:
      requests:
        - name: crypto
          exactly:
            deviceClassName: function.partita.dev
            selectors:
              - cel: {expression: 'device.attributes["partita.dev"].function == "crypto"'}
---
apiVersion: v1
kind: Pod
metadata: {name: function}
spec:
  restartPolicy: Never
  resourceClaims:
    - {name: devices, resourceClaimTemplateName: function}
  containers:
    - name: main
      image: debian:12-slim
      command: [printenv, PARTITA_PCI_ADDRESSES]
      resources:
        claims: [{name: devices}]
