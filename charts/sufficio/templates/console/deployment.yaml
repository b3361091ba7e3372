{{- if .Values.console.enabled -}}
{{- $name := print (include "sufficio.name" .) "-console" -}}
{{- $secret := .Values.secret | default (include "sufficio.name" .) | quote -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels: {app.kubernetes.io/name: {{ $name }}}
    spec:
      {{- include "sufficio.pod" . | nindent 6 }}
      containers:
        - name: console
          {{- include "sufficio.image" . | nindent 10 }}
          args: [console]
          env:
            - {name: SUFFICIO_CONSOLE_HTTP, value: "0.0.0.0:8080"}
            # Not optional: a pod's SQLite file cannot be read from here.
            - name: SUFFICIO_LOG
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: SUFFICIO_LOG}
            - name: SUFFICIO_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ $secret }}, key: SUFFICIO_TOKEN, optional: true}
            - {name: XDG_CACHE_HOME, value: /tmp}
            {{- if .Values.tokensSecret }}
            - {name: SUFFICIO_TOKEN_FILE, value: /etc/sufficio/tokens/tokens}
            {{- end }}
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
            {{- toYaml .Values.console.resources | nindent 12 }}
          {{- include "sufficio.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tokensSecret }}
            - {name: tokens, mountPath: /etc/sufficio/tokens, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
        {{- if .Values.tokensSecret }}
        - {name: tokens, secret: {secretName: {{ quote .Values.tokensSecret }}, items: [{key: tokens, path: tokens}], defaultMode: 0440}}
        {{- end }}
{{- end }}
