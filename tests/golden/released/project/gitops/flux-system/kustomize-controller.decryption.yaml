# Written by provision. Copy spec.decryption into each Kustomization that holds Secrets, or use this as a patch with a target.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: any
spec:
  decryption:
    provider: sops
