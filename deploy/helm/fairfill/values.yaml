image:
  repository: fairfill # Where you pushed the image that the Dockerfile builds.
  tag: "" # Default: the chart's appVersion. Quote one like "1.10", or pass it with --set-string.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The values of spec.schedulerName that Fairfill answers to. Add yunikorn to take over its pods.
schedulerNames: [fairfill]

# Run beside YuniKorn and change nothing: no binding, no webhook registration, no agents.
shadow: false

# The entries of the ConfigMap yunikorn-defaults, such as `queues.yaml: |` and `admissionController.*`.
# Those in yunikorn-configs, which is yours to manage, win.
yunikornDefaults: {}
# Read both ConfigMaps from another namespace, such as YuniKorn's.
configNamespace: ""

scheduler:
  replicas: 1 # More need a database.
  database:
    secretName: "" # A Secret with the URL of a PostgreSQL database. Without it, SQLite on the volume.
    secretKey: url
  volume:
    size: 10Gi
    storageClass: ""
    existingClaim: ""
  extraArgs: []
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

api:
  port: 9080
  hosts: [] # Further DNS names by which clients reach the API, as through an ingress.
  tlsSecret: "" # Your own kubernetes.io/tls Secret, with ca.crt, instead of Fairfill's certificate.
  anonymousRead: false # Lets anybody who can reach the Service read everything, for old dashboards.
  viewers: [] # RBAC subjects who may see everything, such as {kind: Group, name: platform}.

webhook:
  replicas: 2
  port: 9089
  routeNamespaces: [] # Regular expressions. Pods there that name no scheduler go to Fairfill.
  trustedUsers: [] # These may make pods in other people's names, as a notebook hub must.
  trustedGroups: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []

agent:
  enabled: true
  config: # globalConfig and nodesConfig, as for the Volcano agent: a mapping, or a file's text.
  port: 3300 # On the node's own address.
  extraArgs: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  nodeSelector: {}
