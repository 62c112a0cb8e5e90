apiVersion: 1
providers:
  - name: waferscreen
    type: file
    options: {path: /etc/grafana/dashboards}
