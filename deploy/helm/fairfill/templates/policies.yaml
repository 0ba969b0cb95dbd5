{{- /* What RBAC must grant for all objects, these narrow to what each account really does. */ -}}
{{- if not .Values.shadow }}
{{ include "fairfill.policy" (list . "scheduler") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  # Not an exact match, because a service mesh may have added its sidecar.
  validations:
    - expression: >-
        'fairfill.io/stand-in' in object.metadata.?labels.orValue({})
        && object.spec.schedulerName in {{ toJson .Values.schedulerNames }} && !has(object.spec.nodeName)
      reason: Forbidden
      message: the scheduler may create only stand-ins
    - expression: >-
        object.spec.?serviceAccountName.orValue('default') == 'default'
        && !object.spec.?automountServiceAccountToken.orValue(true)
        && object.spec.?volumes.orValue([]).all(volume,
          has(volume.emptyDir) || has(volume.configMap) || has(volume.downwardAPI) || (has(volume.projected)
          && volume.projected.?sources.orValue([]).all(source, !has(source.secret))))
        && variables.containers.all(container,
          container.?envFrom.orValue([]).all(source, !has(source.secretRef))
          && container.?env.orValue([]).all(variable, !variable.?valueFrom.?secretKeyRef.hasValue()))
      reason: Forbidden
      message: a stand-in may have only the default service account, and no Secret or storage
    - expression: >-
        !has(object.spec.hostPID) && !has(object.spec.hostIPC) && !has(object.spec.hostNetwork)
        && variables.containers.all(container,
          !container.?securityContext.?privileged.orValue(false)
          && container.?securityContext.?capabilities.?add.orValue([]).all(name, name in ['NET_ADMIN', 'NET_RAW']))
      reason: Forbidden
      message: a stand-in may have no privileges on its node
---
{{ include "fairfill.policy" (list . "webhook") }}
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [mutatingwebhookconfigurations]
  validations:
    - expression: >-
        size(object.webhooks) == size(oldObject.webhooks)
        && object.webhooks.all(new, oldObject.webhooks.exists(old,
          {{- range list "rules" "matchConditions" "namespaceSelector" "objectSelector" "failurePolicy" }}
          new.?{{ . }} == old.?{{ . }} &&
          {{- end }}
          new.name == old.name && new.clientConfig.?service == old.clientConfig.?service))
      reason: Forbidden
      message: the webhook may change only the certificates in its registration
{{- if .Values.agent.enabled }}
---
{{ include "fairfill.policy" (list . "agent") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status, pods/status]}
  validations:
    - expression: >-
        (request.kind.kind == 'Node' ? request.name : oldObject.spec.?nodeName.orValue(''))
        in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
      reason: Forbidden
      message: an agent may change only its own node and the pods on it
    # A patch of the status may carry metadata, and a node's labels decide whose pods it gets.
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
      reason: Forbidden
      message: an agent may change no labels or annotations
{{- end }}
{{- end }}
