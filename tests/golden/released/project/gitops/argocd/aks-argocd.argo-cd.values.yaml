# Written by provision. Values for the argo-cd chart: pass this file with -f.
repoServer:
  serviceAccount:
    create: true
    name: aks-argocd
    annotations:
      azure.workload.identity/client-id: "__argocd_client_id__"
      azure.workload.identity/tenant-id: "__tenant__"
  podLabels:
    azure.workload.identity/use: "true"
