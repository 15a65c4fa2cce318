global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: order-payment
    static_configs:
      - targets: ['app1:3000', 'app2:3000', 'app3:3000']
