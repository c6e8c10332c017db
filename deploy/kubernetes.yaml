# One shim with its catalog on a volume. See docs/containers.md.
apiVersion: v1
kind: Service
metadata:
  name: cq-shim
spec:
  selector:
    app.kubernetes.io/name: cq-shim
  ports:
    - { name: sql, port: 6668 }
    - { name: admin, port: 9710 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cq-shim
spec:
  serviceName: cq-shim
  # A second one would have a catalog of its own. Failover needs etcd.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: cq-shim
  template:
    metadata:
      labels:
        app.kubernetes.io/name: cq-shim
    spec:
      automountServiceAccountToken: false
      # The Service's variables would begin with CQ_SHIM_, as the shim's settings do.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10710
        # Otherwise each start opens admin.token to the group, and the shim makes a new one.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: cq-shim
          image: cq-shim:local
          env:
            - { name: CQ_SHIM_CONNECT, value: "iotdb:6667" }
            - { name: CQ_SHIM_IOTDB_USER, value: cq_shim }
            - { name: CQ_SHIM_IOTDB_PASSWORD_FILE, value: /etc/cq-shim/password }
          ports:
            - { name: sql, containerPort: 6668 }
            - { name: admin, containerPort: 9710 }
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: catalog, mountPath: /var/lib/cq-shim }
            - { name: login, mountPath: /etc/cq-shim, readOnly: true }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: login, secret: { secretName: cq-shim } }
        - { name: scratch, emptyDir: {} }
  volumeClaimTemplates:
    - metadata:
        name: catalog
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 2Gi }
