# Made by `make manifests` from charts/sufficio.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sufficio
  labels:
    app.kubernetes.io/name: sufficio
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  # Over the start-up probe's 20 minutes.
  progressDeadlineSeconds: 1500
  selector:
    matchLabels: {app.kubernetes.io/name: sufficio}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: sufficio
    spec:
      automountServiceAccountToken: false
      # Our own Services would otherwise put SUFFICIO_* variables into the pod.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      serviceAccountName: "default"
      # 5 seconds of preStop, 20 of draining, and the log's flush.
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sufficio}
      initContainers:
        # Built by k8s/bundles.Dockerfile.
        - name: bundles
          image: localhost/sufficio-bundles:0
          command: [cp, -R, /bundles/., /models/]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: "1", memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
      containers:
        - name: sufficio
          image: localhost/sufficio:cpu
          args:
            - serve
            - /models
          envFrom:
            - configMapRef: {name: sufficio}
            # For SUFFICIO_LOG with a PostgreSQL URL, and SUFFICIO_TOKEN. It overrides the ConfigMap.
            - secretRef: {name: "sufficio", optional: true}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
            - {name: http, containerPort: 8000}
          # The port opens once every model is warm. On a GPU, building kernels or an engine can take many minutes.
          startupProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 600
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Lets the pod leave the Services before it stops taking calls.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            limits:
              cpu: "2"
              memory: 2Gi
            requests:
              cpu: "2"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: log, mountPath: /var/lib/sufficio}
            - {name: cache, mountPath: /var/cache/sufficio}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: models, emptyDir: {}}
        - {name: log, emptyDir: {sizeLimit: 8Gi}}
        - {name: cache, emptyDir: {sizeLimit: 8Gi}}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
