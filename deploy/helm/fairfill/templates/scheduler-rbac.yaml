{{- $this := list . "scheduler" }}
{{ include "fairfill.account" $this }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "fairfill.metadata" $this | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- if not .Values.shadow }}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  # Stand-ins, which make autoscalers add nodes for a gang, and the placeholders that YuniKorn left.
  - {apiGroups: [""], resources: [pods], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
rules:
  {{- if not .Values.shadow }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Values.schedulerNames | sortAlpha | first | quote }}]
    verbs: [get, update]
  {{- end }}
---
# Without this its bindings would queue with the requests of every other service account.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "fairfill.metadata" $this | nindent 2 }}
spec:
  matchingPrecedence: 800
  priorityLevelConfiguration: {name: workload-high}
  distinguisherMethod: {type: ByNamespace}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ .Release.Name }}-scheduler, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
---
# And its lease must not queue behind its bindings.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "fairfill.metadata" (list . "lease") | nindent 2 }}
spec:
  matchingPrecedence: 200
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ .Release.Name }}-scheduler, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: ["*"], namespaces: [{{ .Release.Namespace | quote }}]}
---
# No such resource exists: Fairfill's API asks whether a caller has this right before it shows others' work.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "fairfill.metadata" (list . "viewer") | nindent 2 }}
rules:
  - {apiGroups: [fairfill.io], resources: [applications], verbs: [list]}
{{- with .Values.api.viewers }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "fairfill.metadata" (list $ "viewer") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $.Release.Name }}-viewer}
subjects: {{ toJson . }}
{{- end }}
