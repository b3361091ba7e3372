{{- /* Mistakes that span several values, where the schema's own message would not name the fix. */ -}}
{{- $bundles := .Values.bundles -}}
{{- if and $bundles.image $bundles.volume -}}
{{- fail "bundles.image and bundles.volume would both be mounted at /models; give one of them" -}}
{{- end -}}
{{- if and $bundles.subPath (not $bundles.volume) -}}
{{- fail "bundles.subPath is a folder of bundles.volume; give that too" -}}
{{- end -}}
{{- if and (or $bundles.s3Endpoint $bundles.credentialsSecret $bundles.googleKeySecret) (not (or $bundles.urls $bundles.urlsSecret)) -}}
{{- fail "a store's endpoint or credentials are given, but no bundles.urls; give the URLs too" -}}
{{- end -}}
{{- range $bundles.urls -}}
{{- if regexMatch `[?]|^\w+://([^/]*@|[^/.\[]*:.*@|[^/\[]*:[^/]*[^/0-9].*@)` . -}}
{{- fail "one of bundles.urls has a password or a query, which the pod's arguments would show; put it in the key `urls` of a Secret, and name that in bundles.urlsSecret" -}}
{{- end -}}
{{- end -}}
{{- if and .Values.http.enabled (has (int .Values.http.port) (list 50051 50052 9464 (.Values.shadow.enabled | ternary 8080 0))) -}}
{{- fail "http.port is one of the server's other ports; choose another" -}}
{{- end -}}
{{- if and (or .Values.tls.mutual .Values.tls.secret) (not .Values.tls.enabled) -}}
{{- fail "tls.mutual or tls.secret is given, but the ports would have no TLS; set tls.enabled=true" -}}
{{- end -}}
{{- if and .Values.serviceAccount.annotations (not .Values.serviceAccount.create) -}}
{{- fail "serviceAccount.annotations go on an account that the chart makes; set serviceAccount.create=true" -}}
{{- end -}}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is over autoscaling.maxReplicas; lower the one or raise the other" -}}
{{- end -}}
{{- $settings := .Values.settings | default dict -}}
{{- if and (not (has (get $settings "backend") (list "" "cpu" "torch-cpu"))) (not .Values.gpu.enabled) -}}
{{- fail (printf "settings.backend=%s needs a GPU; set gpu.enabled=true" $settings.backend) -}}
{{- end -}}
{{- if hasKey (.Values.podLabels | default dict) "app.kubernetes.io/name" -}}
{{- fail "the Services select pods by app.kubernetes.io/name; leave it out of podLabels" -}}
{{- end -}}
