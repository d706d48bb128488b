# Written by provision. A Kustomize patch: only pods with this label are given the identity.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kustomize-controller
  namespace: flux-system
spec:
  template:
    metadata:
      labels:
        azure.workload.identity/use: "true"
