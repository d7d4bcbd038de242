# Runs one JAX process in each of two pods. Each starts a private server, which stays within the pod's limits.
# Set the image and the subnet below, and then: kubectl apply -f examples/cluster/train.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: tensord-train
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0 # A job's members cannot be replaced one by one.
  template:
    metadata:
      labels:
        app: tensord-train
    spec:
      subdomain: tensord-train
      serviceAccountName: tensord-train
      restartPolicy: Never
      containers:
        - name: train
          image: tensord-train # Yours. It needs tensord, UCX, "jax[k8s]" and the script.
          command: [python, examples/jax/distributed.py]
          env:
            - { name: JAX_PLATFORMS, value: tensord }
            - { name: TENSORD_SERVER, value: private }
            - { name: TENSORD_JOB_NETWORK, value: 10.244.0.0/16 } # That of the cluster's pods.
          resources:
            limits: { cpu: 8, memory: 16Gi }
---
# Gives the first pod a name, by which the others find JAX's coordinator.
apiVersion: v1
kind: Service
metadata:
  name: tensord-train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: tensord-train
---
# Whoever reaches JAX's coordinator can read the job's secret, so only the job's own pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tensord-train
spec:
  podSelector:
    matchLabels:
      app: tensord-train
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels:
              app: tensord-train
---
# JAX asks the API server how many pods the job has, and which this is.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tensord-train
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tensord-train
rules:
  - { apiGroups: [""], resources: [pods], verbs: [get, list] }
  - { apiGroups: [batch], resources: [jobs], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tensord-train
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: tensord-train }
subjects:
  - { kind: ServiceAccount, name: tensord-train }
