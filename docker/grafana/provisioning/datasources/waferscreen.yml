apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData: {timeInterval: 15s}
  - name: Postgres
    uid: postgres
    type: grafana-postgresql-datasource
    url: postgres:5432
    user: grafana
    jsonData: {database: waferscreen, sslmode: disable, postgresVersion: 1500, maxOpenConns: 8}
    secureJsonData:
      password: $GRAFANA_DATABASE_PASSWORD
