# Postgres, the S3 bucket and the secret `waferscreen` come first. See docs/reference/deployment.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yml, service.yml]
images:
  - name: waferscreen
    newName: registry.example/waferscreen
    newTag: 0.2.0
