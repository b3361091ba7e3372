# Made by `make manifests` from charts/sufficio.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sufficio-console
  labels:
    app.kubernetes.io/name: sufficio-console
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: sufficio-console}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sufficio-console}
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
      containers:
        - name: console
          image: localhost/sufficio:cpu
          args: [console]
          env:
            - {name: SUFFICIO_CONSOLE_HTTP, value: "0.0.0.0:8080"}
            # Not optional: a pod's SQLite file cannot be read from here.
            - name: SUFFICIO_LOG
              valueFrom:
                secretKeyRef: {name: "sufficio", key: SUFFICIO_LOG}
            - name: SUFFICIO_TOKEN
              valueFrom:
                secretKeyRef: {name: "sufficio", key: SUFFICIO_TOKEN, optional: true}
            - {name: XDG_CACHE_HOME, value: /tmp}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Lets the pod leave the Service before it stops answering.
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            limits:
              cpu: "1"
              memory: 1Gi
            requests:
              cpu: 250m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
