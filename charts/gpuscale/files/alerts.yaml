groups:
  - name: gpuscale
    rules:
      - alert: GpuscaleDown
        expr: absent(gpuscale_omitted)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpuscale server can be scraped. If none runs, its HPAs hold and namespaces cannot be deleted.
      - alert: GpuscaleSourceDown
        expr: max by (kind, source) (gpuscale_source_up) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.source }} gives no readings. Run "gpuscale top nodes".
      - alert: GpuscaleWorkloadUnread
        expr: >-
          max by (namespace, workload, reason) (gpuscale_workload_absent)
          and on (namespace, workload) gpuscale_workload_serving_pods > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.namespace }}/{{ $labels.workload }} has no GPU utilization ({{ $labels.reason }}). Run "gpuscale doctor".'
      - alert: GpuscaleObjectiveMissed
        expr: max by (namespace, autoscaler) (gpuscale_autoscaler_condition{condition="ObjectiveMet"}) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.namespace }}/{{ $labels.autoscaler }} has missed its objective for 15 minutes. Run "gpuscale doctor".'
      - alert: GpuscaleGpusIdle
        expr: max by (namespace, workload) (gpuscale_workload_idle_gpus) > 0
        for: 6h
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.namespace }}/{{ $labels.workload }} has held {{ $value }} idle GPUs for 6 hours.'
