# Forwards the spool of a node that was scaled away, from its own volume. ORDINAL and IMAGE are to be
# filled in: see "Scaling in" in docs/deploy.md.
apiVersion: batch/v1
kind: Job
metadata:
  name: sluice-retire-ORDINAL
spec:
  # It is refused while the node's last heartbeat is fresh, and is safe to repeat.
  backoffLimit: 6
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: retire
          image: IMAGE
          args: [retire]
          envFrom:
            - configMapRef: {name: sluice}
            - secretRef: {name: sluice}
          env:
            - name: SLUICE_NODE_ID
              value: "ORDINAL"
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: sluice, key: REDIS_PASSWORD}
            - name: SLUICE_REDIS_URL
              value: redis://:$(REDIS_PASSWORD)@sluice-redis:6379
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sluice}
      volumes:
        - name: state
          persistentVolumeClaim: {claimName: state-sluice-ORDINAL}
