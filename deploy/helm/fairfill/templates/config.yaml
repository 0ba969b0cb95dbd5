{{- with .Values.yunikornDefaults }}
{{- if ne (include "fairfill.configNamespace" $) $.Release.Namespace }}
{{- fail "yunikornDefaults would never be read, because configNamespace names another namespace" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-defaults
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fairfill.selector" (list $ "config") | nindent 4 }}
data:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | toJson }}
  {{- end }}
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "fairfill.metadata" (list . "config") | nindent 2 }}
  namespace: {{ include "fairfill.configNamespace" . | quote }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-defaults, yunikorn-configs]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "fairfill.metadata" (list . "config") | nindent 2 }}
  namespace: {{ include "fairfill.configNamespace" . | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-config}
subjects:
  - {{ include "fairfill.subject" (list . "scheduler") }}
  - {{ include "fairfill.subject" (list . "webhook") }}
