{{- /* These exist only during `helm uninstall`: whoever may change the agents' DaemonSet is root on every node. */ -}}
{{- define "fairfill.hookMetadata" -}}
{{ include "fairfill.namespacedMetadata" (list . "reset") }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if and .Values.agent.enabled (not .Values.shadow) }}
{{- $this := list . "reset" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fairfill.hookMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "fairfill.hookMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ .Release.Name }}-agent], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "fairfill.hookMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-reset}
subjects: [{{ include "fairfill.subject" $this }}]
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "fairfill.hookMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {{- include "fairfill.selector" $this | nindent 8 }}
    spec:
      {{- include "fairfill.pod" $this | nindent 6 }}
      restartPolicy: Never
      priorityClassName: {{ .Release.Name }}
      nodeSelector: {{ toJson .Values.scheduler.nodeSelector }}
      tolerations: {{ toJson .Values.scheduler.tolerations }}
      containers:
        - name: reset
          {{- include "fairfill.image" . | nindent 10 }}
          args: [reset-agents, {{ .Release.Name }}-agent]
          resources: {{ toJson .Values.webhook.resources }}
          securityContext: {{- include "fairfill.unprivileged" . | nindent 12 }}
{{- end }}
