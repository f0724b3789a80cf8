# A class for each name of NVIDIA's device plugin. ResourceClaims can use them in any cluster, and `resources.limits`
# where the gate DRAExtendedResource is on.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: nvidia-gpu.partita.dev}
spec:
  extendedResourceName: nvidia.com/gpu
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].vendor == "nvidia"'}
    - cel: {expression: 'device.attributes["partita.dev"].kind == "gpu"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "whole"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.5gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.5gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.5gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.5gb.me.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.5gb.me
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.5gb+me"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.6gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.6gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.6gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.6gb.me.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.6gb.me
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.6gb+me"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.10gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.10gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.10gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.10gb.me.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.10gb.me
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.10gb+me"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.18gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.18gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.18gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.18gb.me.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.18gb.me
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.18gb+me"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.20gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.20gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.20gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.23gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.23gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.23gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.23gb.me.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.23gb.me
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.23gb+me"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.35gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.35gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.35gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-1g.45gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-1g.45gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "1g.45gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-2g.10gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-2g.10gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "2g.10gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-2g.12gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-2g.12gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "2g.12gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-2g.12gb.me.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-2g.12gb.me
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "2g.12gb+me"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-2g.20gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-2g.20gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "2g.20gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-2g.35gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-2g.35gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "2g.35gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-2g.45gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-2g.45gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "2g.45gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-3g.20gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-3g.20gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "3g.20gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-3g.40gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-3g.40gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "3g.40gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-3g.71gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-3g.71gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "3g.71gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-3g.90gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-3g.90gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "3g.90gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-4g.20gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-4g.20gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "4g.20gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-4g.24gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-4g.24gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "4g.24gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-4g.40gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-4g.40gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "4g.40gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-4g.71gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-4g.71gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "4g.71gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-4g.90gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-4g.90gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "4g.90gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-7g.40gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-7g.40gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "7g.40gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-7g.80gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-7g.80gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "7g.80gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-7g.141gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-7g.141gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "7g.141gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig-7g.180gb.partita.dev}
spec:
  extendedResourceName: nvidia.com/mig-7g.180gb
  selectors:
    - cel: {expression: 'device.driver == "partita.dev"'}
    - cel: {expression: 'device.attributes["partita.dev"].profile == "7g.180gb"'}
    - cel: {expression: 'device.attributes["partita.dev"].use == "host"'}
