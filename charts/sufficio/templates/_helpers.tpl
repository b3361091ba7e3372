{{/*
The start of every resource's name, and the label that selects the server's pods. No two releases get the same one.
A release whose name could not start a Service's, with room for a suffix, is told apart by a hash.
*/}}
{{- define "sufficio.name" -}}
{{- $release := .Release.Name -}}
{{- if eq $release "sufficio" -}}
sufficio
{{- else if regexMatch "^[a-z][-a-z0-9]{0,43}$" $release -}}
{{ $release }}-sufficio
{{- else -}}
sufficio-{{ $release | replace "." "-" | trunc 35 }}-{{ sha256sum $release | trunc 8 }}
{{- end -}}
{{- end }}

{{/* Takes the context and the resource's name label. */}}
{{- define "sufficio.labels" -}}
{{- $ := first . -}}
app.kubernetes.io/name: {{ last . }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ $.Chart.Name }}-{{ $.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Helm reads every number as a float, and would print a million as 1e+06. */}}
{{- define "sufficio.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{- define "sufficio.image" -}}
image: {{ .Values.image.repository }}:{{ include "sufficio.text" (.Values.image.tag | default "") | default (.Values.gpu.enabled | ternary "gpu" "cpu") }}
{{- with .Values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}

{{/* Empty when the bundles come only from a volume or from URLs. */}}
{{- define "sufficio.bundlesImage" -}}
{{- with .Values.bundles -}}
{{ .image | default (empty (or .volume .urls .urlsSecret) | ternary "localhost/sufficio-bundles:0" "") }}
{{- end -}}
{{- end }}

{{/* The fields that the server's pods and the console's share. */}}
{{- define "sufficio.pod" -}}
automountServiceAccountToken: false
# Our own Services would otherwise put SUFFICIO_* variables into the pod.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "sufficio.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A quantity, such as 500m or 2Gi, as a plain number. */}}
{{- define "sufficio.amount" -}}
{{- $text := include "sufficio.text" . -}}
{{- $units := dict "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 -}}
{{ mulf (regexFind "^[0-9.]+" $text) (get $units (regexFind "[A-Za-z]+$" $text) | default 1) }}
{{- end }}

{{- define "sufficio.resources" -}}
{{- $default := "{requests: {cpu: '2', memory: 1Gi}, limits: {cpu: '2', memory: 2Gi}}" -}}
{{- if .Values.gpu.enabled -}}
{{- $default = "{requests: {cpu: '4', memory: 4Gi}, limits: {cpu: '4', memory: 8Gi, nvidia.com/gpu: '1'}}" -}}
{{- end -}}
{{- $given := .Values.resources | default dict -}}
{{- $all := mergeOverwrite (fromYaml $default) (deepCopy $given) -}}
{{- range $name, $request := $all.requests -}}
{{- $limit := get $all.limits $name -}}
{{- if and $limit (gt (include "sufficio.amount" $request | float64) (include "sufficio.amount" $limit | float64)) -}}
{{- if not (dig "limits" $name "" $given) -}}
{{- $_ := set $all.limits $name $request -}}
{{- else if not (dig "requests" $name "" $given) -}}
{{- $_ := set $all.requests $name $limit -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{ toYaml $all }}
{{- end }}

{{/* What the server serves, as a JSON list. Kubernetes puts the Secret's URLs in place of $(SECRET_URLS). */}}
{{- define "sufficio.locations" -}}
{{- $bundles := .Values.bundles -}}
{{- $mounted := empty (or (include "sufficio.bundlesImage" .) $bundles.volume) | ternary "" "/models" -}}
{{- $last := list (empty $bundles.urlsSecret | ternary "" "$(SECRET_URLS)") (.Values.versions.enabled | ternary "/versions" "") -}}
{{ concat (list $mounted) ($bundles.urls | default list) $last | compact | toJson }}
{{- end }}

{{/* Takes a value's path, its variable's name, and the value. */}}
{{- define "sufficio.refusePassword" -}}
{{- if regexMatch `(?i)://[^/\s]*:[^/\s]*@|://[^/\s:\[]*:[^/\s]*[^/\s0-9]\S*@|\b(password|token|sig|signature|authorization)=` (toString (last .)) -}}
{{- fail (printf "%s has a credential, which a ConfigMap would show; put it in the %s of the Secret that `secret` names" (first .) (index . 1)) -}}
{{- end -}}
{{- end }}

{{/* The server's variables, as a ConfigMap's data. */}}
{{- define "sufficio.variables" -}}
{{- $all := dict "XDG_CACHE_HOME" "/var/cache/sufficio" -}}
{{- $settings := dict "grpc" "0.0.0.0:50051" "health" "0.0.0.0:50052" "metrics" "0.0.0.0:9464" -}}
{{- if .Values.http.enabled -}}
{{- $_ := set $settings "http" (printf "0.0.0.0:%d" (int .Values.http.port)) -}}
{{- end -}}
{{- if .Values.shadow.enabled -}}
{{- $_ := set $settings "shadow" "0.0.0.0:8080" -}}
{{- end -}}
{{- if .Values.tls.enabled -}}
{{- $_ := set $settings "tls-cert" "/etc/sufficio/tls/tls.crt" -}}
{{- $_ := set $settings "tls-key" "/etc/sufficio/tls/tls.key" -}}
{{- end -}}
{{- if .Values.tls.mutual -}}
{{- $_ := set $settings "tls-client-ca" "/etc/sufficio/tls/ca.crt" -}}
{{- end -}}
{{- if .Values.tokensSecret -}}
{{- $_ := set $settings "token-file" "/etc/sufficio/tokens/tokens" -}}
{{- end -}}
{{- if .Values.gpu.enabled -}}
{{- $_ := set $settings "backend" "cuda" -}}
{{- $_ := set $all "CUDA_CACHE_PATH" "/var/cache/sufficio/cuda" -}}
{{- end -}}
{{- with .Values.bundles.s3Endpoint -}}
{{- $_ := set $all "AWS_ENDPOINT_URL" . -}}
{{- end -}}
{{- if .Values.bundles.googleKeySecret -}}
{{- $_ := set $all "GOOGLE_APPLICATION_CREDENTIALS" "/etc/sufficio/google/key.json" -}}
{{- end -}}
{{- range $given := list $settings .Values.settings -}}
{{- range $flag, $value := $given -}}
{{- include "sufficio.refusePassword" (list (print "settings." $flag) (printf "SUFFICIO_%s" $flag | upper | replace "-" "_") $value) -}}
{{- $_ := set $all (printf "SUFFICIO_%s" $flag | upper | replace "-" "_") (include "sufficio.text" $value) -}}
{{- end -}}
{{- end -}}
{{- range $name, $value := .Values.env -}}
{{- if eq $name "SUFFICIO_BUNDLES" -}}
{{- fail "env.SUFFICIO_BUNDLES would be ignored; give bundles.urls, or bundles.urlsSecret for a signed URL or one with a password" -}}
{{- else if eq $name "SUFFICIO_HTTP" -}}
{{- fail "env.SUFFICIO_HTTP is set by the chart; give http.port or http.enabled" -}}
{{- else if regexMatch "(?i)(TOKEN|PASSWORD|PASSWD|SECRET|(SECRET|ACCESS|API|PRIVATE)_?KEY)$" $name -}}
{{- fail (printf "env.%s would be shown in a ConfigMap; put it in the Secret that `secret` names" $name) -}}
{{- else if hasKey $all $name -}}
{{- fail (printf "env.%s is set by the chart or by another value; leave it out, and see values.yaml" $name) -}}
{{- end -}}
{{- include "sufficio.refusePassword" (list (print "env." $name) $name $value) -}}
{{- $_ := set $all $name (include "sufficio.text" $value) -}}
{{- end -}}
{{ toYaml $all }}
{{- end }}

{{/* The TCP ports of the bundles' stores, as a JSON list. */}}
{{- define "sufficio.storePorts" -}}
{{- $ports := empty .Values.bundles.urlsSecret | ternary list (list 443) -}}
{{- range $url := append (.Values.bundles.urls | default list) .Values.bundles.s3Endpoint | compact -}}
{{- $written := regexFind "^[a-z0-9]+://[^/?#]+" $url | regexFind ":[0-9]+$" | trimPrefix ":" -}}
{{- $ports = append $ports ($written | default (hasPrefix "http://" $url | ternary "80" "443") | atoi) -}}
{{- end -}}
{{ uniq $ports | toJson }}
{{- end }}
