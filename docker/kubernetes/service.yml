apiVersion: v1
kind: Service
metadata:
  name: waferscreen
  labels: {app: waferscreen}
spec:
  selector: {app: waferscreen}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: waferscreen
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: waferscreen}
