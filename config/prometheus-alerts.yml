# Alert rules for Prometheus. The first expects the scrape job to be named mqferry.
groups:
  - name: mqferry
    rules:
      - alert: MqferryDown
        expr: up{job="mqferry"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so only the MQTT broker's queue keeps its messages"
      - alert: MqferryRouteHeldUp
        expr: mqferry_route_state{state=~"waiting|stuck|starting"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} is {{ $labels.state }}; `mqferry status` says why"
      - alert: MqferrySpoolFilling
        expr: mqferry_spool_bytes / (mqferry_spool_limit_bytes > 0) > 0.5
        labels: {severity: critical}
        annotations:
          summary: "The spool of route {{ $labels.route }} is {{ $value | humanizePercentage }} full"
      - alert: MqferryDisabled
        expr: mqferry_enabled == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is disabled and forwards nothing"
      - alert: MqferryNewDeadLetters
        expr: increase(mqferry_messages_failed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has new dead letters; `mqferry dead-letters list` says why"
      - alert: MqferryLagGrowing
        expr: mqferry_consumer_lag > 10000 and deriv(mqferry_consumer_lag[10m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} is {{ $value | humanize }} records behind, and falls further back"
      - alert: MqferryChangeRefused
        expr: mqferry_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a config edit or a plugin file; `mqferry status` says why"
