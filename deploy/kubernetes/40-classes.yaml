# Whoever holds a `raw` device can program it with anything, so no class here has one.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: partita.dev}
spec:
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: '!device.attributes["partita.dev"].raw'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.partita.dev}
spec:
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].kind == "gpu"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "whole"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig.partita.dev}
spec:
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].layout == "mig"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: vgpu.partita.dev}
spec:
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].kind == "gpu"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile != "whole"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "vm"'}
---
# Of an FPGA. A request adds a selector for the one that it wants.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: function.partita.dev}
spec:
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].function != ""'}
