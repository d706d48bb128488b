# Written by provision. A patch: merge it into the manifest that this account comes from.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kustomize-controller
  namespace: flux-system
  annotations:
    azure.workload.identity/client-id: "__flux_client_id__"
    azure.workload.identity/tenant-id: "__tenant__"
