# An example for KServe's Knative mode; see docs/deployment.md.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: dense # the model's name too, unless the folder has Triton's layout
  annotations:
    serving.kserve.io/deploymentMode: Knative # Serverless before KServe 0.16
spec:
  predictor:
    minReplicas: 1 # at 0, a request would wait for a new pod to compile the model
    maxReplicas: 8
    scaleMetric: concurrency
    scaleTarget: 8
    enableServiceLinks: false
    automountServiceAccountToken: false
    model:
      runtime: primd
      modelFormat: {name: onnx}
      protocolVersion: v2
      storageUri: s3://models/dense
      # Knative allows one port. For gRPC, write {name: h2c, containerPort: 9000, protocol: TCP}.
      ports:
        - {name: http1, containerPort: 8080, protocol: TCP}
      env:
        - name: PRIMD_API_KEY
          valueFrom:
            secretKeyRef: {name: primd, key: api-key}
        - name: PRIMD_INFERENCE_KEY
          valueFrom:
            secretKeyRef: {name: primd, key: inference-key, optional: true}
