# An example for KServe's Standard mode, over HTTP and gRPC; see docs/deployment.md.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: dense # the model's name too, unless the folder has Triton's layout
  annotations:
    serving.kserve.io/deploymentMode: Standard # RawDeployment before KServe 0.16
    serving.kserve.io/autoscalerClass: hpa
spec:
  predictor:
    minReplicas: 2
    maxReplicas: 8
    scaleMetric: cpu
    scaleTarget: 70
    enableServiceLinks: false
    automountServiceAccountToken: false
    model:
      runtime: primd
      modelFormat: {name: onnx}
      protocolVersion: v2
      storageUri: pvc://models/dense
      args: [--max-batch=32]
      # The Service gives the first as port 80, and the second under its own number.
      ports:
        - {name: http, containerPort: 8080, protocol: TCP}
        - {name: grpc, containerPort: 9000, protocol: TCP}
      env:
        - name: PRIMD_API_KEY
          valueFrom:
            secretKeyRef: {name: primd, key: api-key}
        - name: PRIMD_INFERENCE_KEY
          valueFrom:
            secretKeyRef: {name: primd, key: inference-key, optional: true}
      lifecycle:
        preStop:
          # Keeps listening until the Service has stopped sending connections here.
          exec:
            command: [sleep, "5"]
