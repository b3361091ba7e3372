{{- $name := include "sufficio.name" . -}}
{{- $bundles := .Values.bundles -}}
{{- $bundlesImage := include "sufficio.bundlesImage" . -}}
{{- $locations := include "sufficio.locations" . | fromJsonArray -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels:
    {{- include "sufficio.labels" (list . $name) | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  strategy:
    {{- if .Values.gpu.enabled }}
    # An old pod goes first, so that a rollout needs no spare GPU.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
    {{- else }}
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  # Over the start-up probe's 20 minutes.
  progressDeadlineSeconds: 1500
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ $name }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- /* So that a changed setting starts a rollout. */}}
        checksum/settings: {{ include "sufficio.variables" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "sufficio.pod" . | nindent 6 }}
      {{- /* Never left out: the API server would keep the last one, which an upgrade or a rollback may have deleted. */}}
      serviceAccountName: {{ .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary $name "default") | quote }}
      {{- $drain := dig "drain-seconds" 20 (.Values.settings | default dict) | ceil | int }}
      # 5 seconds of preStop, {{ $drain }} of draining, and the log's flush.
      terminationGracePeriodSeconds: {{ add $drain 20 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: {{ $name }}}
      {{- if or .Values.gpu.enabled .Values.tolerations }}
      tolerations:
        {{- if .Values.gpu.enabled }}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        {{- end }}
        {{- range .Values.tolerations }}
        - {{ toJson . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      {{- with $bundlesImage }}
      initContainers:
        # Built by k8s/bundles.Dockerfile.
        - name: bundles
          image: {{ . }}
          {{- with $.Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          command: [cp, -R, /bundles/., /models/]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: "1", memory: 256Mi}
          {{- include "sufficio.containerSecurity" . | nindent 10 }}
          volumeMounts:
            - {name: models, mountPath: /models}
      {{- end }}
      containers:
        - name: sufficio
          {{- include "sufficio.image" . | nindent 10 }}
          args:
            - serve
            {{- if not $bundles.urlsSecret }}
            {{- toYaml $locations | nindent 12 }}
            {{- end }}
          envFrom:
            - configMapRef: {name: {{ $name }}}
            # For SUFFICIO_LOG with a PostgreSQL URL, and SUFFICIO_TOKEN. It overrides the ConfigMap.
            - secretRef: {name: {{ .Values.secret | default $name | quote }}, optional: {{ empty .Values.secret }}}
            {{- with $bundles.credentialsSecret }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- if or $bundles.urlsSecret .Values.shadow.enabled }}
          env:
          {{- end }}
          {{- with $bundles.urlsSecret }}
            - name: SECRET_URLS
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: urls}
            # Not arguments, which any user of the node can read.
            - {name: SUFFICIO_BUNDLES, value: {{ join ":" $locations | quote }}}
          {{- end }}
          {{- if .Values.shadow.enabled }}
            # KServe logs its logger's URL, so the token in it must open nothing else.
            - name: SUFFICIO_SHADOW_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.shadow.tokenSecret | default (print $name "-shadow") | quote }}
                  key: token
                  optional: {{ empty .Values.shadow.tokenSecret }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
            {{- if .Values.http.enabled }}
            - {name: http, containerPort: {{ int .Values.http.port }}}
            {{- end }}
            {{- if .Values.shadow.enabled }}
            - {name: shadow, containerPort: 8080}
            {{- end }}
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
            {{- include "sufficio.resources" . | nindent 12 }}
          {{- include "sufficio.containerSecurity" . | nindent 10 }}
          volumeMounts:
            {{- if or $bundlesImage $bundles.volume }}
            - {name: models, mountPath: /models, readOnly: true{{ with $bundles.subPath }}, subPath: {{ quote . }}{{ end }}}
            {{- end }}
            - {name: log, mountPath: /var/lib/sufficio}
            - {name: cache, mountPath: /var/cache/sufficio}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/sufficio/tls, readOnly: true}
            {{- end }}
            {{- if .Values.versions.enabled }}
            - {name: versions, mountPath: /versions, readOnly: true}
            {{- end }}
            {{- if .Values.tokensSecret }}
            - {name: tokens, mountPath: /etc/sufficio/tokens, readOnly: true}
            {{- end }}
            {{- if $bundles.googleKeySecret }}
            - {name: google, mountPath: /etc/sufficio/google, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- if $bundlesImage }}
        - {name: models, emptyDir: {}}
        {{- else if $bundles.volume }}
        - {{ merge (dict "name" "models") $bundles.volume | toJson }}
        {{- end }}
        - {name: log, emptyDir: {sizeLimit: 8Gi}}
        - {name: cache, emptyDir: {sizeLimit: {{ include "sufficio.text" .Values.cacheSize }}}}
        {{- if gt (int (get (.Values.settings | default dict) "workers")) 1 }}
        # Workers load the bundles from a copy here.
        - {name: tmp, emptyDir: {sizeLimit: {{ include "sufficio.text" .Values.cacheSize }}}}
        {{- else }}
        - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
        {{- end }}
        {{- if .Values.tls.enabled }}
        - {name: tls, secret: {secretName: {{ .Values.tls.secret | default (print $name "-tls") | quote }}, defaultMode: 0440}}
        {{- end }}
        {{- if .Values.versions.enabled }}
        - {name: versions, configMap: {name: {{ .Values.versions.configMap | default (print $name "-versions") | quote }}}}
        {{- end }}
        {{- with .Values.tokensSecret }}
        - {name: tokens, secret: {secretName: {{ quote . }}, items: [{key: tokens, path: tokens}], defaultMode: 0440}}
        {{- end }}
        {{- with $bundles.googleKeySecret }}
        - {name: google, secret: {secretName: {{ quote . }}, items: [{key: key.json, path: key.json}], defaultMode: 0440}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
