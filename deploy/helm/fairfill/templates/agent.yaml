{{- if and .Values.agent.enabled (not .Values.shadow) }}
{{- $this := list . "agent" }}
{{- $values := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "fairfill.selector" $this | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "fairfill.selector" $this | nindent 8 }}
    spec:
      {{- include "fairfill.pod" $this | nindent 6 }}
      priorityClassName: system-node-critical
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toJson }}
      tolerations: [{operator: Exists}]
      hostPID: true # To order offline processes for the OOM killer.
      hostNetwork: true # To shape offline pods' traffic.
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: agent
          {{- include "fairfill.image" . | nindent 10 }}
          args:
            - agent
            - --state=/var/lib/fairfill-agent
            - --scheduler=https://{{ .Release.Name }}.{{ .Release.Namespace }}.svc:{{ .Values.api.port }}
            - --scheduler-ca=/etc/fairfill/ca/ca.crt
            - --healthz-address=$(NODE_IP)
            - --healthz-port={{ $values.port }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: KUBE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: KUBE_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: KUBE_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: SYS_FS_PATH, value: /host/sys/fs}
          ports:
            - {name: health, containerPort: {{ $values.port }}}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            initialDelaySeconds: 30
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          resources: {{ toJson $values.resources }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE, NET_ADMIN, SYS_RESOURCE]}
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - {name: cgroups, mountPath: /host/sys/fs/cgroup}
            - {name: state, mountPath: /var/lib/fairfill-agent}
            - {name: ca, mountPath: /etc/fairfill/ca, readOnly: true}
      volumes:
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/fairfill-agent, type: DirectoryOrCreate}}
        - name: ca
          {{- with .Values.api.tlsSecret }}
          secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
          {{- else }}
          configMap: {name: {{ $.Release.Name }}-ca, items: [{key: ca.crt, path: ca.crt}]}
          {{- end }}
{{- with $values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: volcano-agent-configuration
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "fairfill.selector" $this | nindent 4 }}
data:
  colocation-config: {{ ternary . (toPrettyJson .) (kindIs "string" .) | toJson }}
{{- end }}
---
{{ include "fairfill.account" $this }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "fairfill.metadata" $this | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status, pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events, pods/eviction], verbs: [create]}
  - {apiGroups: [fairfill.io], resources: [reports], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [volcano-agent-configuration]
    verbs: [get, list, watch]
{{- end }}
