apiVersion: apps/v1
kind: Deployment
metadata:
  name: waferscreen
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: waferscreen}
  template:
    metadata:
      labels: {app: waferscreen}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would otherwise set WAFERSCREEN_* variables of its own, after the Service's name.
      enableServiceLinks: false
      # Longer than WAFERSCREEN_SHUTDOWN_SECONDS, so that lots in work are finished.
      terminationGracePeriodSeconds: 135
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: waferscreen}
      containers:
        # Each replica migrates under a lock as it starts, so there is no migration job.
        - name: waferscreen
          image: waferscreen
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - secretRef: {name: waferscreen}
          env:
            # Named, so that a pod cannot start without them and keep its data on a disk that goes with it.
            - name: WAFERSCREEN_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: waferscreen, key: WAFERSCREEN_DATABASE_URL}
            - name: WAFERSCREEN_S3_BUCKET
              valueFrom:
                secretKeyRef: {name: waferscreen, key: WAFERSCREEN_S3_BUCKET}
          resources:
            requests: {cpu: "2", memory: 8Gi}
            limits: {memory: 8Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Time for the Service to stop sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
