# Name your image, and a storage class that offers ReadWriteMany; see docs/deployment.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: primd-data
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 80Gi # above PRIMD_MAX_STORE_BYTES
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: primd
spec:
  # No `replicas`: the autoscaler owns it, and each apply would reset it.
  selector:
    matchLabels:
      app.kubernetes.io/name: primd
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: primd
    spec:
      # The Service below would otherwise set PRIMD_PORT=tcp://..., which is not a port.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45 # longer than preStop and the drain together
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: primd
          image: registry.example.com/primd:latest
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
          env:
            - name: PRIMD_DRAIN_SECONDS
              value: "30"
            - name: PRIMD_API_KEY
              valueFrom:
                secretKeyRef:
                  name: primd
                  key: api-key
            - name: PRIMD_INFERENCE_KEY
              valueFrom:
                secretKeyRef:
                  name: primd
                  key: inference-key
                  optional: true
          resources:
            requests:
              cpu: "2"
              memory: 4Gi
            limits:
              cpu: "2" # primd sizes its thread pool by this quota
              memory: 12Gi # above PRIMD_MAX_BYTES_IN_FLIGHT and PRIMD_MAX_PACKED_BYTES together
          startupProbe: # the port opens once the models are warm, which can take minutes
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              # Keeps listening until the Service has stopped sending connections here.
              exec:
                command: [sleep, "5"]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/primd}
            - {name: cache, mountPath: /var/cache/primd}
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: primd-data
        - name: cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: primd
spec:
  selector:
    app.kubernetes.io/name: primd
  ports:
    - name: http
      port: 8000
      targetPort: http
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: kubernetes.io/h2c
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: primd
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: primd
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target:
          type: Utilization
          averageUtilization: 70
