rule_files: [../../charts/gpuscale/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'gpuscale_omitted{what="sources"}', values: 0x400}
      # One replica that reaches a source is enough.
      - {series: 'gpuscale_source_up{kind="agent",source="a",pod="1"}', values: 0x400}
      - {series: 'gpuscale_source_up{kind="agent",source="a",pod="2"}', values: 1x400}
      - {series: 'gpuscale_source_up{kind="agent",source="b",pod="1"}', values: 0x400}
      - {series: 'gpuscale_workload_absent{namespace="n",workload="blind",reason="NoSource"}', values: 1x400}
      - {series: 'gpuscale_workload_serving_pods{namespace="n",workload="blind"}', values: 2x400}
      - {series: 'gpuscale_workload_absent{namespace="n",workload="loading",reason="Loading"}', values: 1x400}
      - {series: 'gpuscale_workload_serving_pods{namespace="n",workload="loading"}', values: 0x400}
      - {series: 'gpuscale_workload_idle_gpus{namespace="n",workload="notebook"}', values: 2x400}
      # A miss whose cause changes is still one miss.
      - {series: 'gpuscale_autoscaler_condition{namespace="n",autoscaler="chat",condition="ObjectiveMet",reason="Surge"}', values: 0x9 stale}
      - {series: 'gpuscale_autoscaler_condition{namespace="n",autoscaler="chat",condition="ObjectiveMet",reason="AtMaxReplicas"}', values: _x10 0x400}
      - {series: 'gpuscale_autoscaler_condition{namespace="n",autoscaler="well",condition="ObjectiveMet",reason="InTime"}', values: 1x400}
    alert_rule_test:
      - {eval_time: 10m, alertname: GpuscaleObjectiveMissed}
      - eval_time: 20m
        alertname: GpuscaleObjectiveMissed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", autoscaler: chat}
            exp_annotations: {summary: n/chat has missed its objective for 15 minutes. Run "gpuscale doctor".}
      - {eval_time: 20m, alertname: GpuscaleDown}
      - eval_time: 420m
        alertname: GpuscaleDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No gpuscale server can be scraped. If none runs, its HPAs hold and namespaces cannot be deleted.
      - {eval_time: 5m, alertname: GpuscaleSourceDown}
      - eval_time: 20m
        alertname: GpuscaleSourceDown
        exp_alerts:
          - exp_labels: {severity: warning, kind: agent, source: b}
            exp_annotations: {summary: The agent b gives no readings. Run "gpuscale top nodes".}
      - eval_time: 20m
        alertname: GpuscaleWorkloadUnread
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", workload: blind, reason: NoSource}
            exp_annotations: {summary: n/blind has no GPU utilization (NoSource). Run "gpuscale doctor".}
      - {eval_time: 300m, alertname: GpuscaleGpusIdle}
      - eval_time: 370m
        alertname: GpuscaleGpusIdle
        exp_alerts:
          - exp_labels: {severity: info, namespace: "n", workload: notebook}
            exp_annotations: {summary: n/notebook has held 2 idle GPUs for 6 hours.}
