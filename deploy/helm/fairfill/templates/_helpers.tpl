{{/* Templates that take a list get the root context first, and then the component's name. */}}

{{- define "fairfill.selector" -}}
app.kubernetes.io/name: fairfill
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fairfill.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "fairfill.selector" . | nindent 2 }}
{{- end }}

{{- define "fairfill.namespacedMetadata" -}}
{{ include "fairfill.metadata" . }}
namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{- define "fairfill.subject" -}}
{kind: ServiceAccount, name: {{ (first .).Release.Name }}-{{ last . }}, namespace: {{ (first .).Release.Namespace | quote }}}
{{- end }}

{{/* A service account, bound to the ClusterRole and the Role of the same name. */}}
{{- define "fairfill.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fairfill.namespacedMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "fairfill.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ (first .).Release.Name }}-{{ last . }}}
subjects: [{{ include "fairfill.subject" . }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "fairfill.namespacedMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ (first .).Release.Name }}-{{ last . }}}
subjects: [{{ include "fairfill.subject" . }}]
{{- end }}

{{- define "fairfill.isCaller" -}}
request.userInfo.username == 'system:serviceaccount:{{ (first .).Release.Namespace }}:{{ (first .).Release.Name }}-{{ last . }}'
{{- end }}

{{/* The start of a policy that narrows an account's rights where RBAC cannot. Its rules and validations follow. */}}
{{- define "fairfill.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "fairfill.metadata" . | nindent 2 }}
spec:
  policyName: {{ (first .).Release.Name }}-{{ last . }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "fairfill.metadata" . | nindent 2 }}
spec:
  matchConditions:
    - {name: caller, expression: {{ include "fairfill.isCaller" . | quote }}}
{{- end }}

{{- define "fairfill.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What every pod's spec starts with. */}}
{{- define "fairfill.pod" -}}
{{- $root := first . -}}
serviceAccountName: {{ $root.Release.Name }}-{{ last . }}
imagePullSecrets: {{ toJson $root.Values.image.pullSecrets }}
{{- /* A Service named fairfill-server would otherwise set FAIRFILL_SERVER_* variables. */}}
enableServiceLinks: false
{{- end }}

{{- define "fairfill.unprivileged" -}}
runAsNonRoot: true
runAsUser: 65532
runAsGroup: 65532
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "fairfill.apart" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels: {{- include "fairfill.selector" . | nindent 12 }}
{{- end }}

{{/* The API's DNS names, as a JSON list. */}}
{{- define "fairfill.apiHosts" -}}
{{- $service := printf "%s.%s" .Release.Name .Release.Namespace -}}
{{- $own := list (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) $service .Release.Name "localhost" -}}
{{ concat $own .Values.api.hosts | uniq | toJson }}
{{- end }}

{{- define "fairfill.configNamespace" -}}
{{ .Values.configNamespace | default .Release.Namespace }}
{{- end }}

{{/* Webhooks run in order of name, and ours must see what the others did to a pod. */}}
{{- define "fairfill.registration" -}}
zz-{{ .Release.Name }}
{{- end }}
