apiVersion: 1

providers:
  - name: locks
    type: file
    options:
      path: /etc/grafana/dashboards
