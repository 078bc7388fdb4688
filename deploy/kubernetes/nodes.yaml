apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sluice
spec:
  # There is no replicas here, so that applying this file again does not undo "kubectl scale".
  serviceName: sluice
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: sluice, app.kubernetes.io/component: node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sluice, app.kubernetes.io/component: node}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      terminationGracePeriodSeconds: 15
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sluice
          image: sluice
          args: [run]
          envFrom:
            - configMapRef: {name: sluice}
            - secretRef: {name: sluice}
          env:
            # Kubernetes sets this label from 1.28 on.
            - name: SLUICE_NODE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: sluice, key: REDIS_PASSWORD}
            - name: SLUICE_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@sluice-redis:6379
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # A full spool is read before the first answer.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          # No CPU limit: throttling would delay commands.
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sluice}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 2Gi # above spool.max_size
---
apiVersion: v1
kind: Service
metadata:
  name: sluice
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a node that is not ready has the metrics that say why
  selector: {app.kubernetes.io/name: sluice, app.kubernetes.io/component: node}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sluice
spec:
  maxUnavailable: 1 # a pod that stops hands its rows to one that stays
  selector:
    matchLabels: {app.kubernetes.io/name: sluice, app.kubernetes.io/component: node}
