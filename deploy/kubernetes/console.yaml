apiVersion: apps/v1
kind: Deployment
metadata:
  name: sluice-console
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sluice, app.kubernetes.io/component: console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sluice, app.kubernetes.io/component: console}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: console
          image: sluice
          args: [console]
          envFrom:
            - configMapRef: {name: sluice}
            - secretRef: {name: sluice}
          env:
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
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          # Read-only, so that the console refuses to save a policy file that no node would read.
          volumeMounts:
            - {name: state, mountPath: /var/lib/sluice, readOnly: true}
      volumes:
        - {name: state, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: sluice-console
spec:
  selector: {app.kubernetes.io/name: sluice, app.kubernetes.io/component: console}
  ports:
    - {name: http, port: 8080, targetPort: http}
