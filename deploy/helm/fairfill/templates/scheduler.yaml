{{- $this := list . "scheduler" }}
{{- $values := .Values.scheduler }}
{{- $database := $values.database.secretName }}
{{- if and (gt (int $values.replicas) 1) (not $database) }}
{{- fail "scheduler.replicas: several replicas must share PostgreSQL; set scheduler.database.secretName" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fairfill.namespacedMetadata" $this | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  {{- if $database }}
  # Only the leader is ready, so that the Service leads to it. A rollout must not wait for a ready standby.
  progressDeadlineSeconds: 2147483647
  strategy:
    rollingUpdate: {maxUnavailable: 100%, maxSurge: 0}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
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
      securityContext: {fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: scheduler
          {{- include "fairfill.image" . | nindent 10 }}
          args:
            - serve
            - --kubernetes
            - --state=/var/lib/fairfill/state
            - --listen=0.0.0.0:{{ .Values.api.port }}
            - --tls-cert=/etc/fairfill/tls/tls.crt
            - --tls-key=/etc/fairfill/tls/tls.key
            {{- range .Values.schedulerNames }}
            - {{ print "--scheduler-name=" . | quote }}
            {{- end }}
            {{- range include "fairfill.apiHosts" . | fromJsonArray }}
            - {{ print "--allow-host=" . | quote }}
            {{- end }}
            - --namespace={{ include "fairfill.configNamespace" . }}
            {{- if .Values.api.anonymousRead }}
            - --anonymous-read
            {{- end }}
            {{- if .Values.shadow }}
            - --shadow
            {{- end }}
            {{- range $values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $database }}
          env:
            - name: FAIRFILL_DATABASE
              valueFrom:
                secretKeyRef: {name: {{ quote $database }}, key: {{ quote $values.database.secretKey }}}
          {{- end }}
          ports:
            - {name: api, containerPort: {{ .Values.api.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: api, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: api, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson $values.resources }}
          securityContext: {{- include "fairfill.unprivileged" . | nindent 12 }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/fairfill}
            - {name: tls, mountPath: /etc/fairfill/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: state
          {{- if $database }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ $values.volume.existingClaim | default (print .Release.Name "-ledger") | quote }}
          {{- end }}
        - name: tls
          secret:
            secretName: {{ .Values.api.tlsSecret | default (print .Release.Name "-api") | quote }}
            # Naming the keys makes the pod wait until the webhook has written them.
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "fairfill.selector" $this | nindent 4 }}
spec:
  selector: {{- include "fairfill.selector" $this | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.api.port }}, targetPort: api}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "fairfill.selector" $this | nindent 4 }}
description: Fairfill's scheduler and webhook, which must find room in a cluster that is full of batch work.
value: 1000000000
{{- if not (or $database $values.volume.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "fairfill.namespacedMetadata" (list . "ledger") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # It holds the only record of past usage.
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $values.volume.size }}}
{{- end }}
