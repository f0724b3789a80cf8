# It needs the Secrets `partita-server` (db, admin-token) and `partita-tls`. See docs/kubernetes/nodes.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: partita-server, namespace: partita}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: partita-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: partita-server}
    spec:
      serviceAccountName: partita
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: partita-server}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: registry.example.org/partita:0.1.0
          args:
            - serve
            - --in-cluster
            - --host=0.0.0.0
            - --port=7878
            - --tls-cert=/etc/partita/tls/tls.crt
            - --tls-key=/etc/partita/tls/tls.key
          env:
            - name: PARTITA_DB
              valueFrom:
                secretKeyRef: {name: partita-server, key: db}
            - name: PARTITA_ADMIN_TOKEN
              valueFrom:
                secretKeyRef: {name: partita-server, key: admin-token}
            - {name: HOME, value: /tmp}
          ports:
            - {name: https, containerPort: 7878}
          # A migration of a large ledger takes a while.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/partita/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tls
          secret: {secretName: partita-tls, defaultMode: 288}  # 0440
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: partita, namespace: partita}
spec:
  selector: {app.kubernetes.io/name: partita-server}
  ports:
    - {name: https, port: 7878, targetPort: https}
