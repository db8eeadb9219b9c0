# A pod whose workload gets out only through its egressd sidecar. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml

configMapGenerator:
  - name: egress-policy
    files: [policy.json]
    options:
      # Under a fixed name, a new policy reaches the running pods and restarts none.
      disableNameSuffixHash: true
  - name: egress-env
    envs: [workload.env]
