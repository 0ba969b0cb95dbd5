{{- $this := list . "webhook" }}
{{- $values := .Values.webhook }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
spec:
  # A shadow installation is not registered, and needs this only for the API's certificate.
  replicas: {{ ternary 1 $values.replicas .Values.shadow }}
  selector:
    matchLabels: {{- include "fairfill.selector" $this | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fairfill.selector" $this | nindent 8 }}
    spec:
      {{- include "fairfill.pod" $this | nindent 6 }}
      priorityClassName: {{ .Release.Name }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      affinity: {{- include "fairfill.apart" $this | nindent 8 }}
      containers:
        - name: webhook
          {{- include "fairfill.image" . | nindent 10 }}
          args:
            - webhook
            - --name={{ .Release.Name }}
            - --host=
            - --port={{ $values.port }}
            - --namespace={{ include "fairfill.configNamespace" . }}
            {{- if not .Values.shadow }}
            - --registration={{ include "fairfill.registration" . }}
            {{- end }}
            {{- $lists := dict "scheduler-name" .Values.schedulerNames "route-namespace" $values.routeNamespaces }}
            {{- $lists = merge $lists (dict "trust-user" $values.trustedUsers "trust-group" $values.trustedGroups) }}
            {{- range $flag, $items := set $lists "api-host" (include "fairfill.apiHosts" . | fromJsonArray) }}
            {{- range $items }}
            - {{ print "--" $flag "=" . | quote }}
            {{- end }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ $values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # Requests keep coming until the Service has dropped the pod.
          resources: {{ toJson $values.resources }}
          securityContext: {{- include "fairfill.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {medium: Memory}}
---
apiVersion: v1
kind: Service
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
spec:
  selector: {{- include "fairfill.selector" $this | nindent 4 }}
  ports:
    - {name: https, port: {{ $values.port }}, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "fairfill.selector" $this | nindent 6 }}
---
# The webhook fills these three in. Making them here spares it the right to create Secrets.
apiVersion: v1
kind: Secret
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "fairfill.namespacedMetadata" (list . "api") | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "fairfill.namespacedMetadata" (list . "ca") | nindent 2 }}
---
{{ include "fairfill.account" $this }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "fairfill.metadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  {{- if not .Values.shadow }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ include "fairfill.registration" . }}]
    verbs: [get, patch]
  {{- if .Values.agent.enabled }}
  - {apiGroups: [""], resources: [pods], verbs: [get]} # To see whose node an evicted pod is on.
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ .Release.Name }}-webhook, {{ .Release.Name }}-api]
    verbs: [get, patch]
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ .Release.Name }}-ca], verbs: [get, patch]}
