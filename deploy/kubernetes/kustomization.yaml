apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - settings.yaml
  - nodes.yaml
  - console.yaml
  - redis.yaml
images:
  - name: sluice
    newName: registry.example.com/sluice # where you pushed the image
    newTag: latest
