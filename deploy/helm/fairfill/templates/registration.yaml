{{- /*
The API server itself decides, by these conditions, whether a request concerns us. So while the webhook is
down it refuses what is ours (Fail), and lets pass what only might be (Ignore).
*/ -}}
{{- /* The API server takes a broken pattern, and would then refuse every pod in the cluster. */}}
{{- range .Values.webhook.routeNamespaces }}
  {{- if not (regexMatch (printf "%s|^$" .) "") }}
    {{- fail (printf "webhook.routeNamespaces: %q is not a regular expression; .* matches every namespace" .) }}
  {{- end }}
{{- end }}
{{- if not .Values.shadow }}
{{- $inherits := has "yunikorn" .Values.schedulerNames }}
{{- $exempt := printf "request.namespace in %s" (list .Release.Namespace "kube-system" | toJson) }}
{{- $chosen := printf "%s.exists(pattern, request.namespace.matches(pattern))" (toJson .Values.webhook.routeNamespaces) }}
{{- $stampOf := "%s.?metadata.?annotations[?'yunikorn.apache.org/user.info']" }}
{{- $creates := list "CREATE" "UPDATE" }}
{{- $pods := list (dict "apiGroups" (list "") "resources" (list "pods" "pods/status")) }}
{{- $cronJobs := list (dict "apiGroups" (list "batch") "resources" (list "cronjobs")) }}
{{- $workloads := list
  (dict "apiGroups" (list "") "resources" (list "replicationcontrollers"))
  (dict "apiGroups" (list "apps") "resources" (list "daemonsets" "deployments" "replicasets" "statefulsets"))
  (dict "apiGroups" (list "batch") "resources" (list "jobs")) }}
{{- $hooks := list }}
{{- range $kind := list
  (dict "name" "pods" "path" "" "rules" $pods)
  (dict "name" "workloads" "path" ".spec.template" "rules" $workloads)
  (dict "name" "cronjobs" "path" ".spec.jobTemplate.spec.template" "rules" $cronJobs) }}
  {{- $new := print "object" $kind.path }}
  {{- $old := print "oldObject" $kind.path }}
  {{- $changed := printf "%s != %s" (printf $stampOf $new) (printf $stampOf $old) }}
  {{- if $kind.path }}
    {{- $changed = printf "%s != %s" $new $old }}
  {{- end }}
  {{- $changed = print "request.operation == 'CREATE' || " $changed }}
  {{- $routable := list
    (printf "%s.spec.schedulerName == 'default-scheduler' && !(%s)" $new $exempt)
    (printf "!has(%s.spec.resourceClaims) && !has(%s.spec.nodeName) && request.kind.kind != 'DaemonSet'" $new $new)
    "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet')"
    (ternary "true" "request.operation == 'CREATE'" (ne $kind.path "")) | join " && " }}
  {{- $ours := printf "%s.spec.schedulerName in %s" $new (toJson $.Values.schedulerNames) }}
  {{- if $.Values.webhook.routeNamespaces }}
    {{- $ours = printf "%s || (%s && %s)" $ours $routable $chosen }}
  {{- end }}
  {{- if $kind.path }}
    {{- /* A stamp that nobody checked would be believed if the template's pods ever came to us. */}}
    {{- $ours = printf "%s || (%s.hasValue() && !(%s))" $ours (printf $stampOf $new) $exempt }}
  {{- end }}
  {{- $hooks = append $hooks (dict "name" $kind.name "rules" $kind.rules "policy" "Fail" "conditions" (dict "changed" $changed "ours" $ours)) }}
  {{- $maybe := list }}
  {{- if $kind.path }}
    {{- $maybe = append $maybe (print (printf $stampOf $new) ".hasValue()") }}
  {{- end }}
  {{- if $inherits }}
    {{- $maybe = append $maybe (printf "(%s)" $routable) }}
  {{- end }}
  {{- if $maybe }}
    {{- $conditions := dict "changed" $changed "maybe-ours" (join " || " $maybe) "not-ours" (printf "!(%s)" $ours) }}
    {{- $hooks = append $hooks (dict "name" (print "other-" $kind.name) "rules" $kind.rules "policy" "Ignore" "conditions" $conditions) }}
  {{- end }}
{{- end }}
{{- $isConfig := printf "request.namespace == %q && request.name in ['yunikorn-defaults', 'yunikorn-configs']" (include "fairfill.configNamespace" .) }}
{{- $configMaps := list (dict "apiGroups" (list "") "resources" (list "configmaps")) }}
{{- $hooks = append $hooks (dict "name" "queues" "rules" $configMaps "policy" "Ignore" "conditions" (dict "ours" $isConfig)) }}
{{- if .Values.agent.enabled }}
  {{- $evictions := list (dict "apiGroups" (list "") "resources" (list "pods/eviction") "operations" (list "CREATE")) }}
  {{- $hooks = append $hooks (dict "name" "evictions" "rules" $evictions "policy" "Fail" "conditions" (dict "agent" (include "fairfill.isCaller" (list . "agent")))) }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "fairfill.registration" . }}
  labels: {{- include "fairfill.selector" (list . "webhook") | nindent 4 }}
webhooks:
  {{- range $hooks }}
  - name: {{ .name }}.fairfill.io
    admissionReviewVersions: [v1]
    sideEffects: None
    reinvocationPolicy: IfNeeded
    failurePolicy: {{ .policy }}
    timeoutSeconds: {{ ternary 10 5 (eq .policy "Fail") }}
    clientConfig:
      service:
        name: {{ $.Release.Name }}-webhook
        namespace: {{ $.Release.Namespace | quote }}
        port: {{ $.Values.webhook.port }}
        path: /admit
    rules:
      {{- range .rules }}
      - {{ merge (dict) . (dict "apiVersions" (list "v1") "operations" $creates) | toJson }}
      {{- end }}
    matchConditions:
      {{- range $name, $expression := .conditions }}
      - {name: {{ $name }}, expression: {{ quote $expression }}}
      {{- end }}
  {{- end }}
{{- end }}
