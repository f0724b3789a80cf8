# As it was written for NVIDIA's device plugin. It needs the gate DRAExtendedResource.
apiVersion: v1
kind: Pod
metadata: {name: extended-resource}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: debian:12-slim
      command: [nvidia-smi, -L]
      resources:
        limits: {nvidia.com/mig-1g.5gb: 1}
