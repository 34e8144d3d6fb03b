# Name your image; see docs/deployment.md. It must suit both of KServe's modes, so it has nothing
# that Knative refuses. kserve-service.yaml and kserve-knative.yaml add what each mode needs.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: primd
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: onnx
      version: "1"
      # A namespace's runtimes come before the cluster's, so `true` would take Triton's models.
      autoSelect: false
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: registry.example.com/primd:latest
      # An InferenceService's `args` follow these. The ports are flags because a Service named
      # primd sets PRIMD_PORT=tcp://..., and a runtime cannot turn service links off.
      args:
        - serve
        - --model-repository=/mnt/models
        - --model-name={{.Name}}
        - --port=8080
        - --grpc-port=9000
      # No `ports`: both modes then use 8080. A service could not remove one, and Knative allows one.
      env:
        - name: PRIMD_DRAIN_SECONDS
          value: "20" # with a 5 s preStop, under Kubernetes' default grace of 30 s
      resources:
        requests:
          cpu: "2"
          memory: 4Gi
        limits:
          cpu: "2" # primd sizes its thread pool by this quota
          memory: 12Gi # above PRIMD_MAX_BYTES_IN_FLIGHT and PRIMD_MAX_PACKED_BYTES together
      # The port opens once the models are warm. A broken model leaves the pod alive, but not ready.
      startupProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 300
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 3
        failureThreshold: 3
      # Not HTTP: Knative moves this probe to the service's one port, which may be gRPC's.
      livenessProbe:
        tcpSocket: {port: 8080}
        periodSeconds: 10
        timeoutSeconds: 5
        failureThreshold: 6
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      volumeMounts:
        - {name: primd-data, mountPath: /var/lib/primd}
        - {name: primd-cache, mountPath: /var/cache/primd}
  volumes:
    - name: primd-data
      emptyDir: {}
    - name: primd-cache
      emptyDir: {}
